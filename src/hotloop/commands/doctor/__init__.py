"""`doctor`: the toolchains on this machine."""
