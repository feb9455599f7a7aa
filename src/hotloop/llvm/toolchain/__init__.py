"""The compilers that hotloop drives. No other package starts a process."""
