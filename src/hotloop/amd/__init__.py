"""AMD GPUs: their instructions, their machine code, and what it does."""
