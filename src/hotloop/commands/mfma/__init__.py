"""`mfma`: where each MFMA accumulator ends up, and which pass should have moved it."""
