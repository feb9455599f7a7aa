"""The cycle model: how long a trip round a loop takes on one compute unit, and why."""
