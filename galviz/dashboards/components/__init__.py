"""Widgets, layouts and state that all labs share."""
