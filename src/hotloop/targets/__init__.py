"""Hardware facts, as tables."""
