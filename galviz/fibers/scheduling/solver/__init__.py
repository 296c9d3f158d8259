"""Selecting galaxies and assigning their exposures to fibers. ``problem`` defines the terms."""
