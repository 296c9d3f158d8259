"""Selecting, uploading and opening an input file of the workspace."""
