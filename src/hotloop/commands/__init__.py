"""A package for each command, with its job, its result and its report."""
