"""`summary`, `link` and `verify`: programs of many modules."""
