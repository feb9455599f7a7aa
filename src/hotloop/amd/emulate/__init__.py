"""A CPU emulator for gfx942 and gfx950."""
