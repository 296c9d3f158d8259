"""The stored form of the fiber network's weights. This module does not import PyTorch."""

import numpy as np
import xarray as xr

from galviz.core.errors import InputError
from galviz.fibers.planning.problem import Float32Array

type FiberWeights = dict[str, Float32Array]
"""The matrix of each linear layer, with shape (inputs + 1, outputs). The last row is the bias."""

_MESSAGE_CHANNELS = 4


def get_layer_sizes(width: int, blocks: int) -> dict[str, tuple[int, int]]:
    """Return the input and output channels of each layer, by its stored name."""
    sizes = {"class": (7, width), "offer": (4, width), "bid": (width, 1)}
    for number in get_block_numbers(blocks):
        sizes |= {
            f"class_{number}": (width + 5, width),
            f"global_{number}": (width, width),
            f"edge_{number}": (4, width),
            f"message_{number}": (width, _MESSAGE_CHANNELS),
            f"fiber_{number}": (_MESSAGE_CHANNELS + 5, width),
            f"accept_{number}": (width, 1),
        }
    return sizes


def get_block_numbers(blocks: int) -> range:
    """Return the suffixes of the layer names. ``blocks=0`` has one block, numbered 0."""
    return range(min(blocks, 1), blocks + 1)


def count_blocks(weights: FiberWeights) -> int:
    """Return the ``blocks`` setting that ``weights`` were built with."""
    return sum(f"accept_{number}" in weights for number in range(1, len(weights)))


def initialize_weights(width: int, blocks: int, rng: np.random.Generator) -> FiberWeights:
    """Draw LeCun-normal weights, scaled by 0.1 in the output heads, with zero biases."""
    weights = {}
    for name, (inputs, outputs) in get_layer_sizes(width, blocks).items():
        weights[name] = np.zeros((inputs + 1, outputs), np.float32)
        scale = (0.1 if outputs == 1 else 1) / inputs**0.5
        weights[name][:-1] = rng.normal(0, scale, (inputs, outputs))
    return weights


def encode_weights(weights: FiberWeights) -> xr.Dataset:
    """Return the ``weights`` part of a run."""
    return xr.Dataset(
        {name: ((f"{name}_input", f"{name}_output"), matrix) for name, matrix in weights.items()}
    )


def decode_weights(stored: xr.Dataset) -> FiberWeights:
    """Read the ``weights`` part of a run, validating its layer names, shapes and values."""
    weights = {str(name): matrix.values.astype(np.float32) for name, matrix in stored.items()}
    sizes = get_layer_sizes(stored.sizes.get("class_output", 0), count_blocks(weights))
    expected = {name: (inputs + 1, outputs) for name, (inputs, outputs) in sizes.items()}
    actual = {name: matrix.shape for name, matrix in weights.items() if np.isfinite(matrix).all()}
    if actual != expected:
        raise InputError(
            "The run's weights are not a valid fiber network: a layer is missing, has the wrong "
            "shape or contains non-finite values. Retrain the network."
        )
    return weights
