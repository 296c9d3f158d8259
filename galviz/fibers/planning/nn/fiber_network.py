"""The fiber network."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from galviz.fibers.planning.nn.graph import OfferGraph, ProposalGraph
from galviz.fibers.planning.nn.weights import FiberWeights, count_blocks, get_block_numbers
from galviz.fibers.planning.problem import Float32Array

_BLOCK_LAYERS = ("class", "global", "edge", "message", "fiber", "accept")
_MAX_BID_LOGIT = 2.0  # bounded, so that the Gumbel noise can select any class


class FiberNetwork(nn.Module):
    """One round of message passing on the complete fiber × class graph.

    Edges bid for the free time of their fiber, and the floor of each edge's t/T is the proposed
    load. Each block then updates the classes, the global state, the edges and the fibers, and adds
    to the logit with which each fiber accepts its proposal. No parameter belongs to a particular
    fiber or class, so one network plans any survey.

    Parameters
    ----------
    weights : FiberWeights
        The initial parameters, which are copied. They determine the width and the blocks.
    """

    def __init__(self, weights: FiberWeights) -> None:
        super().__init__()
        self._stored_layers = layers = {name: _build_linear(m) for name, m in weights.items()}
        self.uses_messages = count_blocks(weights) > 0
        self.class_encoder, self.offer_encoder = layers["class"], layers["offer"]
        self.bid_head = layers["bid"]
        self.blocks: Any = nn.ModuleList(
            nn.ModuleDict({name: layers[f"{name}_{number}"] for name in _BLOCK_LAYERS})
            for number in get_block_numbers(count_blocks(weights))
        )

    def forward(self, graph: OfferGraph) -> tuple[ProposalGraph, Tensor]:
        """Return the proposed loads, and the logit (fiber,) with which each is accepted."""
        classes = self.class_encoder(graph.class_features).relu_()  # (class, 1, width)
        edges = self.offer_encoder(graph.offer_features) + classes  # (class, free time, width)
        bids = self.bid_head(edges.relu_()).squeeze(-1)  # (class, free time)
        offers = graph.divide_free_time(_MAX_BID_LOGIT * (bids / _MAX_BID_LOGIT).tanh())
        proposal = ProposalGraph(graph, offers)  # offers: (class, fiber)

        time_share = torch.from_numpy(np.exp(graph.state.prices.log_time_share.T))  # (1, class)
        logits, probability = torch.zeros(offers.shape[1]), None  # (fiber,)
        for block in self.blocks:
            class_features, edge_features, fiber_features = proposal.compute_features(probability)
            classes = torch.cat([classes, class_features], -1)  # (class, 1, width + 5)
            classes = block["class"](classes).relu_()  # (class, 1, width)
            global_state = block["global"](time_share @ classes.squeeze(1)).relu_()  # (1, width)
            classes = classes + global_state  # (class, 1, width)
            edges = (block["edge"](edge_features) + classes).relu_()  # (class, change, width)
            messages = proposal.aggregate_messages(block["message"](edges))  # (fiber, 4)
            fibers = torch.cat([messages, fiber_features], -1)  # (fiber, 4 + 5)
            fibers = block["fiber"](fibers).relu_()  # (fiber, width)
            logits = logits + 3 * block["accept"](fibers).squeeze(-1)  # (fiber,)
            probability = logits.sigmoid()  # (fiber,)
        return proposal, logits

    def export_weights(self) -> FiberWeights:
        """Return a copy of the parameters in their stored form."""
        return {
            name: torch.vstack([layer.weight.T, layer.bias]).detach().numpy()
            for name, layer in self._stored_layers.items()
        }


def _build_linear(matrix: Float32Array) -> nn.Linear:
    # On the meta device, the default initialization draws no numbers from the global generator.
    layer = nn.Linear(len(matrix) - 1, matrix.shape[1], device="meta")
    layer.weight = nn.Parameter(torch.from_numpy(matrix[:-1].T.copy()))
    layer.bias = nn.Parameter(torch.tensor(matrix[-1]))
    return layer
