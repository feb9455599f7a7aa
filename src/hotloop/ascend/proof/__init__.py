"""Which pairs of ops are left unordered, and the verdict that follows."""
