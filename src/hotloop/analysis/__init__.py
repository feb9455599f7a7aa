"""Loops, metrics, liveness and accumulator families."""
