"""`hotloop tune`."""
