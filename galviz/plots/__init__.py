"""Pure functions from data to HoloViews plots, in one theme."""
