"""`hotloop stats`, `hotloop diff` and `hotloop doctor`."""
