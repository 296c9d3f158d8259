"""The operators that pass messages from progenitors to their descendant.

Each maps (channel, halo) activations and a graph to (channel, halo).
"""

from itertools import pairwise

import torch
from torch import Tensor, nn

from galviz.core.errors import InputError
from galviz.trees.config import GEOMETRIC_CLASS_NAMES, LayerFactory, NetworkConfig
from galviz.trees.features.graph import TreeGraph


class TreeSAGEConv(nn.Module):
    """GraphSAGE on a tree: x′ᵢ = W₁xᵢ + W₂ Σⱼ wⱼxⱼ + b, over the progenitors j of halo i.

    w is the graph's ``aggregation_weight``. With equal weights, as in the plain architecture, this
    equals ``torch_geometric.nn.SAGEConv``. The history architecture sets wⱼ = Mⱼ / Σₖ Mₖ.
    It is faster than ``SAGEConv`` because a halo has one outgoing edge, so no gather is needed.
    """

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.progenitors = nn.Linear(in_channels, out_channels)  # W₂ and b
        self.own = nn.Linear(in_channels, out_channels, bias=False)  # W₁

    def forward(self, x: Tensor, graph: TreeGraph) -> Tensor:
        # The sum is linear, so W₂ is applied first and the messages accumulate in place.
        messages = (self.progenitors.weight @ x).mul_(graph.aggregation_weight)  # (out, halo)
        output = torch.addmm(self.progenitors.bias[:, None], self.own.weight, x)  # (out, halo)
        return output.scatter_add_(1, graph.descendant_index.expand_as(messages), messages)


class GeometricOperator(nn.Module):
    """Adapts a PyTorch Geometric layer, which gets ``edge_index`` and no aggregation weights."""

    def __init__(self, operator: str | LayerFactory, in_channels: int, out_channels: int) -> None:
        from torch_geometric import nn as geometric_nn

        super().__init__()
        if operator == "gin":
            mlp = geometric_nn.MLP([in_channels, out_channels, out_channels], norm=None)
            self.operator = geometric_nn.GINConv(mlp)
        elif isinstance(operator, str):
            layer_class = getattr(geometric_nn, GEOMETRIC_CLASS_NAMES[operator])
            self.operator = layer_class(in_channels, out_channels)
        else:
            self.operator = _build_and_validate_layer(operator, in_channels, out_channels)

    def forward(self, x: Tensor, graph: TreeGraph) -> Tensor:
        return self.operator(x.T, graph.edge_index).T


def _build_and_validate_layer(
    layer_class: LayerFactory, in_channels: int, out_channels: int
) -> nn.Module:
    """Build a custom layer and call it once, which also initializes lazy parameters."""
    requirement = (
        "`operator` must be built as Layer(in_channels, out_channels), and layer(x, edge_index) "
        "must return the shape (halo, out_channels)."
    )
    try:
        layer = layer_class(in_channels, out_channels).eval()
        shape = tuple(layer(torch.zeros(3, in_channels), torch.tensor([[1, 2], [0, 0]])).shape)
    except Exception as error:
        raise InputError(f"{requirement} It raised: {error}", parameters=["operator"]) from error
    if shape != (3, out_channels):
        raise InputError(
            f"{requirement} Expected {(3, out_channels)}, got {shape}.", parameters=["operator"]
        )
    return layer


def build_operators(config: NetworkConfig, in_channels: int) -> nn.ModuleList:
    """Build ``config.layers`` operators, each with ``config.width`` output channels."""
    return nn.ModuleList(
        TreeSAGEConv(*sizes)
        if config.operator == "sage"
        else GeometricOperator(config.operator, *sizes)
        for sizes in pairwise([in_channels, *[config.width] * config.layers])
    )
