"""The two networks. Activations are (channel, halo), so that each channel is contiguous."""

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from galviz.core.torch_runtime import ChannelFirstLinear
from galviz.trees.config import NetworkConfig
from galviz.trees.features.graph import TreeGraph
from galviz.trees.nn.operators import build_operators


class PlainNetwork(nn.Module):
    """The published network: layers of operator, ReLU and batch norm, then a linear output."""

    def __init__(self, feature_count: int, property_count: int, config: NetworkConfig) -> None:
        super().__init__()
        self.operators = build_operators(config, feature_count)
        self.norms = nn.ModuleList(nn.BatchNorm1d(config.width) for _ in self.operators)
        width = config.width if config.layers else feature_count
        self.output = ChannelFirstLinear(width, property_count)

    def forward(self, graph: TreeGraph) -> Tensor:
        x = graph.x.T.contiguous()  # (feature, halo)
        for operator, norm in zip(self.operators, self.norms, strict=True):
            x = operator(x, graph).relu()  # (width, halo)
            x = norm(x.unsqueeze(0)).squeeze(0)
        return self.output(x)  # (property, halo)


class SubtreeSum(nn.Module):
    """x′ᵢ = ⅓ W ln(0.05 sᵢ + Σⱼ sⱼ Δtⱼ), over all halos j ≠ i in the subtree of halo i.

    s is a learned positive rate, analogous to star formation, and Δt is the graph's ``time_step``.
    """

    def __init__(self, channels: int, rate_channels: int = 4) -> None:
        super().__init__()
        self.rate = ChannelFirstLinear(channels, rate_channels)
        self.output = nn.Linear(rate_channels, channels, bias=False)

    def forward(self, x: Tensor, graph: TreeGraph) -> Tensor:
        # The bound on the rate limits the rounding error of the difference of cumulative sums.
        rate = (12 * torch.tanh(self.rate(x) / 4)).double().exp()  # (rate channel, halo)
        cumulative = (rate * graph.time_step).cumsum(1)
        last_index = graph.halo_index + graph.subtree_size - 1  # a subtree is a slice
        total = (cumulative.index_select(1, last_index) - cumulative).clamp(min=0)
        return self.output.weight @ ((total + 0.05 * rate).log().float() / 3)  # (channel, halo)


class HistoryNetwork(nn.Module):
    """A residual network with messages from neighbors, progenitors and the whole subtree."""

    def __init__(self, feature_count: int, property_count: int, config: NetworkConfig) -> None:
        super().__init__()
        self.embed = ChannelFirstLinear(feature_count, config.width)
        self.neighbours: nn.Module | None = None
        if config.environment:
            from galviz.trees.nn.layers import NeighborLayer

            self.neighbours = NeighborLayer(config.width)
        self.operators = build_operators(config, config.width)
        self.inheritance = SubtreeSum(config.width) if config.uses_subtree_sum else None
        self.readout = ChannelFirstLinear(config.width, config.width)
        self.output = ChannelFirstLinear(config.width, 3 * property_count)
        nn.init.zeros_(self.output.weight)  # so that training starts from the trend
        nn.init.zeros_(self.output.bias)

    def forward(self, graph: TreeGraph) -> Tensor:
        """Return the offset from the trend, ln σ and the logit of presence."""
        x = self.embed(graph.x.T)  # (width, halo)
        if self.neighbours and graph.neighbor_edges:
            x = self.neighbours(x, graph.neighbor_edges).add_(x)
        for operator in self.operators:
            x = x + operator(silu(x), graph)
        x = silu(x)
        hidden = self.readout(x)
        if self.inheritance:
            hidden += self.inheritance(x, graph)
        return self.output(silu(hidden)).unflatten(0, (3, -1))  # (3, property, halo)
