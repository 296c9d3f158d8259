"""Conversion between the ``state_dict``s of all folds and the Dataset that a run stores."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from galviz.core.errors import InputError

if TYPE_CHECKING:
    from torch import nn

type Weights = Mapping[str, NDArray[np.float32]]


def get_weights(module: nn.Module) -> Weights:
    """Return the module's ``state_dict`` as NumPy arrays."""
    return {name: tensor.cpu().numpy() for name, tensor in module.state_dict().items()}


def load_weights[Module: nn.Module](module: Module, weights: Weights) -> Module:
    """Load ``weights`` into ``module``, and return it in evaluation mode."""
    import torch

    try:
        module.load_state_dict({name: torch.tensor(values) for name, values in weights.items()})
    except RuntimeError as error:
        raise InputError(f"The run's weights do not fit its network: {error}") from error
    return module.eval()


def pack_weights(fold_weights: Iterable[Weights]) -> xr.Dataset:
    """Stack the ensemble members' tensors along ``network``, and the others along ``fold``."""
    stacks = defaultdict(list)
    for weights in fold_weights:
        for name, values in weights.items():
            stacks[re.sub(r"^members\.\d+", "members", name)].append(values)
    variables = {}
    for name, stack in stacks.items():
        dimensions = [f"axis{index}_{size}" for index, size in enumerate(stack[0].shape)]
        stack_dimension = "network" if name.startswith("members") else "fold"
        variables[name] = ([stack_dimension, *dimensions], np.array(stack, np.float32))
    return xr.Dataset(variables)


def unpack_weights(dataset: xr.Dataset) -> list[Weights]:
    """Split a stored Dataset into the weights of each fold."""
    folds: list[dict[str, NDArray[np.float32]]] = [{} for _ in range(dataset.sizes["fold"])]
    for name, variable in dataset.variables.items():
        for row, values in enumerate(variable.values):
            fold_index, member_index = divmod(row, len(variable) // len(folds))
            folds[fold_index][re.sub("^members", f"members.{member_index}", str(name))] = values
    return list(folds)
