"""`summary`: occupancy bounds stored in bitcode."""
