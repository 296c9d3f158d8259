"""Training: the data, its splits, the losses, the trainers, and the loop over folds."""
