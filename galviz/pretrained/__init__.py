"""The weight files that ship with galviz. The programs in scripts/ train them."""

from pathlib import Path

PRETRAINED_RUNS = {"tng50": Path(__file__).with_name("tng50.nc")}
"""The tree runs, by the name that ``open_run`` takes in place of a path."""
FIBER_WEIGHTS_PATH = Path(__file__).with_name("fiber_network.npz")
