"""`link`: a program of many modules."""
