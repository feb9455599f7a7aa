"""`stats`: counts for each kernel and loop."""
