"""Facts about the processors and their instructions, as tables."""
