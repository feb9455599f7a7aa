"""`cycles`: where the time of each loop goes."""
