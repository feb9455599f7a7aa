"""`ablate`: which part of a boundary matters, and which pass owns its effect."""
