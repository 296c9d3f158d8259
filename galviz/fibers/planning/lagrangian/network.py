"""A message-passing network on the complete fiber × class graph that predicts the times t_km.

Each block updates the fibers f, classes c, global state g and edges e, in that order:

    f_k  ← f_k + MLP([f_k, mean_m e_km, Σ_m p_km e_km])
    c_m  ← c_m + MLP([c_m, mean_k e_km, g])
    g    ← g + MLP([g, mean_k f_k, mean_m c_m])
    e_km ← e_km + W σ(A e_km + B f_k + C [c_m, g])

Before the first block and after each one, a decoder divides each fiber's unused time among the
classes:

    u_k  = max(0, L − Σ_m T_m max(0, f_α(t_km / T_m)))
    t_km ← t_km + (u_k + ½) softmax_m(β_k (z_km + s_km))

The prior z_km is the class's log multiplier plus fixed Gumbel noise, and p = softmax(z). The edge
states give the score s_km and the inverse temperature β_k. At α = 0 the first decoder appears to
use all the time, so only the soft floor reveals what is left for the blocks to fill.
"""

import torch
from torch import Tensor, nn
from torch_geometric.nn import MLP, MessagePassing

from galviz.fibers.planning.soft_floor import soft_floor

CLASS_FEATURE_COUNT = 4
_EDGE_FEATURE_COUNT = 4
_TIME_MARGIN = 0.5  # exposures; moves an exact fit off the step of f_α, where f_α(n) = n − ½
_MIN_INVERSE_TEMPERATURE = 0.5
_OUTPUT_GAIN = 3.0
_REPEAT_PENALTY = 8.0  # on the logit of a class that the fiber already has


def compute_soft_counts(ratio: Tensor, alpha: float) -> Tensor:
    """Compute n = max(0, f_α(t/T)). The clip is needed because f_α is negative near zero."""
    return soft_floor(ratio, alpha).relu()


def divide_time(logits: Tensor) -> Tensor:
    """Return the fraction of a fiber's free time that each class gets."""
    return logits.softmax(-1)


def _build_mlp(input_width: int, width: int) -> MLP:
    return MLP([input_width, width, width], act="silu", norm=None)


class NodeUpdate(MessagePassing):
    """Adds an MLP of a node's state, the mean of its edges' messages and a context to the state."""

    def __init__(self, width: int) -> None:
        super().__init__(aggr="mean")
        self.mlp = _build_mlp(3 * width, width)

    def forward(self, nodes: Tensor, edges: Tensor, edge_index: Tensor, context: Tensor) -> Tensor:
        """Update the target nodes of ``edge_index``."""
        messages = self.propagate(edge_index, edges=edges.flatten(0, 1), size=(None, len(nodes)))
        return nodes + self.mlp(torch.cat([nodes, messages, context.expand_as(nodes)], -1))

    def message(self, edges: Tensor) -> Tensor:
        return edges


class Block(nn.Module):
    """One update of the fibers, classes, global state and edges."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.from_edge, self.from_fiber = nn.Linear(width, width), nn.Linear(width, width)
        self.from_class, self.to_edge = nn.Linear(2 * width, width), nn.Linear(width, width)
        self.fiber_update, self.class_update = NodeUpdate(width), NodeUpdate(width)
        self.global_update = _build_mlp(3 * width, width)

    def forward(
        self,
        edges: Tensor,  # (fiber, class, width)
        fibers: Tensor,  # (fiber, width)
        classes: Tensor,  # (class, width)
        global_state: Tensor,  # (width,)
        edge_index: Tensor,  # (2, fiber × class), from fiber to class
        preference: Tensor,  # (fiber, class)
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        preferred_edge = (preference.unsqueeze(-1) * edges).sum(1)  # (fiber, width)
        fibers = self.fiber_update(fibers, edges, edge_index.flip(0), preferred_edge)
        classes = self.class_update(classes, edges, edge_index, global_state)
        global_state = global_state + self.global_update(
            torch.cat([global_state, fibers.mean(0), classes.mean(0)])
        )
        class_term = self.from_class(torch.cat([classes, global_state.expand_as(classes)], -1))
        hidden = self.from_edge(edges) + self.from_fiber(fibers).unsqueeze(1) + class_term
        return edges + self.to_edge(nn.functional.silu(hidden)), fibers, classes, global_state


class LagrangianNetwork(nn.Module):
    """Predicts t/T for every edge. No parameter belongs to one edge, fiber or class."""

    def __init__(self, blocks: int, width: int) -> None:
        super().__init__()
        self.class_encoder = _build_mlp(CLASS_FEATURE_COUNT, width)
        self.edge_encoders = nn.ModuleList(
            nn.Linear(_EDGE_FEATURE_COUNT, width) for _ in range(blocks + 1)
        )
        self.blocks = nn.ModuleList(Block(width) for _ in range(blocks))
        decoders = [nn.Linear(width, 2) for _ in range(blocks + 1)]
        for decoder in decoders:  # so that training starts from the prior
            nn.init.uniform_(decoder.weight, -0.1 / width**0.5, 0.1 / width**0.5)
            nn.init.zeros_(decoder.bias)
        self.decoders = nn.ModuleList(decoders)

    def forward(
        self,
        priors: Tensor,  # (blocks + 1, fiber, class)
        class_features: Tensor,  # (class, CLASS_FEATURE_COUNT)
        class_exposures: Tensor,  # (class,)
        exposures: int,
        alpha: float,
    ) -> Tensor:  # (fiber, class)
        _, fiber_count, class_count = priors.shape
        edge_index = torch.cartesian_prod(torch.arange(fiber_count), torch.arange(class_count)).T
        edges = classes = self.class_encoder(class_features)  # (class, width)
        fibers = classes.new_zeros(fiber_count, classes.shape[1])
        global_state = classes.new_zeros(classes.shape[1])
        ratio = priors.new_zeros(fiber_count, class_count)

        for stage, prior in enumerate(priors):
            used_time = compute_soft_counts(ratio, alpha) @ class_exposures  # (fiber,)
            free_time = (exposures - used_time).relu().unsqueeze(1) + _TIME_MARGIN
            max_ratio = free_time / class_exposures  # (fiber, class), if one class took it all

            preference, fit = prior.softmax(-1), max_ratio.detach()
            efficiency = compute_soft_counts(fit, alpha) / fit
            is_taken = ratio.detach().clamp(max=1)
            features = [2 * preference, 2 * efficiency, fit.clamp(max=2), 2 * is_taken]
            edges = edges + self.edge_encoders[stage](torch.stack(features, -1))
            if stage:
                edges, fibers, classes, global_state = self.blocks[stage - 1](
                    edges, fibers, classes, global_state, edge_index, preference
                )

            score, sharpness = (_OUTPUT_GAIN * self.decoders[stage](edges)).unbind(-1)
            # In the first stage a score would only compete with the multipliers.
            logits = prior + score - _REPEAT_PENALTY * is_taken if stage else prior
            inverse_temperature = nn.functional.softplus(sharpness.mean(1, keepdim=True))
            inverse_temperature = inverse_temperature + _MIN_INVERSE_TEMPERATURE
            ratio = ratio + max_ratio * divide_time(inverse_temperature * logits)
        return ratio
