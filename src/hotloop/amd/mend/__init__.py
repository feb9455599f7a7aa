"""Adding the waits and nops that assembly lacks."""
