"""Retrain the shipped fiber network, overwriting its weights file: ``make fiber-weights``."""

import numpy as np

from galviz.fibers.planning.config import FiberTrainingConfig
from galviz.fibers.planning.nn.training import train_weights
from galviz.pretrained import FIBER_WEIGHTS_PATH

SHIPPED_CONFIG = FiberTrainingConfig(
    epochs=8000, alpha_start=0, alpha_end=20, annealing="linear", noise=0.3,
    overtime_penalty=0.1, overshoot_penalty=0.1, blocks=2, width=16, learning_rate=0.005, seed=0,
)  # fmt: skip

if __name__ == "__main__":
    np.savez(FIBER_WEIGHTS_PATH, allow_pickle=False, **train_weights(SHIPPED_CONFIG))
