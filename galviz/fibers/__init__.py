"""Sharing a spectrograph's fibers among galaxies."""
