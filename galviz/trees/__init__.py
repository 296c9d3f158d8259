"""Merger trees, and the stellar masses that they predict."""
