"""The published method: a network trained on one survey, through the soft floor."""
