"""Instruments, and the geometry of the sky and of a focal plane."""
