"""Message passing over the neighbor edges."""

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from galviz.core.torch_runtime import ChannelFirstLinear
from galviz.trees.features.environment import EDGE_FEATURE_COUNT, SOURCE_FEATURE_COUNT
from galviz.trees.features.graph import NeighborEdges


class NeighborConv(nn.Module):
    """x′ᵢ = W₃ Σⱼ wⱼᵢ · silu(W₁xᵢ + W₂[sⱼ, eⱼᵢ] + b), over the neighbors j of halo i.

    sⱼ are the source features, and eⱼᵢ the edge features; ``message_features`` is their total
    count. The output is 0 for a halo with no edges. Every halo has the same number of edges, so
    the sum is over an axis, which is faster than the scatter of ``MessagePassing``.
    """

    def __init__(self, channels: int, message_features: int, hidden_channels: int) -> None:
        super().__init__()
        self.receiver = nn.Linear(channels, hidden_channels, bias=False)  # W₁
        self.edge = ChannelFirstLinear(message_features, hidden_channels)  # W₂ and b
        self.output = nn.Linear(hidden_channels, channels, bias=False)  # W₃

    def forward(self, x: Tensor, features: Tensor, weight: Tensor) -> Tensor:
        """Take (channel, halo), (message feature, neighbor, halo) and (neighbor, halo)."""
        hidden = (
            self.edge(features) + (self.receiver.weight @ x)[:, None]
        )  # (hidden, neighbor, halo)
        return self.output.weight @ (silu(hidden) * weight).sum(1)  # (channel, halo)


class NeighborLayer(nn.Module):
    """Applies ``NeighborConv`` to channel-first activations and ``NeighborEdges``."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        message_features = SOURCE_FEATURE_COUNT + EDGE_FEATURE_COUNT
        self.conv = NeighborConv(channels, message_features, max(channels // 3, 4))

    def forward(self, x: Tensor, edges: NeighborEdges) -> Tensor:
        sources = edges.source_features.index_select(0, edges.source.flatten())
        blocks = sources.unflatten(0, edges.source.shape), edges.edge_features
        features = torch.cat([block.permute(2, 1, 0) for block in blocks])
        return self.conv(x, features, edges.weight.T.contiguous())
