"""Sampling of galaxy histories around the predictions, forward in time."""
