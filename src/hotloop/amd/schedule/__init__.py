"""A scheduler and register allocator for the hot loops of finished assembly."""
