"""V(s, g, z) for K members at once: features [B, F] of a state, an outcome and an intent to [K, B]."""

from functools import partial

import torch
from torch import Tensor, nn

from tianshou_ext.algorithms.icvf.config import ICVFConfig
from tianshou_ext.algorithms.icvf.losses import TargetValues
from tianshou_ext.nn.mlp import ACTIVATIONS, EnsembleLinear, initialize, layer_norm


def _body(n_in: int, config: ICVFConfig) -> nn.Module:
    """An MLP whose last layer has its activation too."""
    layers = nn.Sequential()
    for width in config.widths:
        layers.extend([EnsembleLinear(n_in, width, config.members), ACTIVATIONS[config.activation]()])
        if config.norm == "layer":
            layers.append(layer_norm(width, eps=1e-6))
        n_in = width
    return initialize(layers, nn.init.xavier_uniform_)


def _linear(n_out: int, config: ICVFConfig) -> nn.Module:
    lecun_normal = partial(nn.init.kaiming_normal_, nonlinearity="linear")
    return initialize(EnsembleLinear(config.widths[-1], n_out, config.members), lecun_normal)


class Multilinear(nn.Module):
    """⟨A(t ⊙ φ(s)), B(t ⊙ ψ(g))⟩ with t = T(ψ(z))."""

    def __init__(self, n_features: int, config: ICVFConfig) -> None:
        super().__init__()
        size = config.widths[-1]
        self.phi, self.psi, self.transform = (
            _body(n_features, config),
            _body(n_features, config),
            _body(size, config),
        )
        self.a, self.b = _linear(size, config), _linear(size, config)

    def forward(self, state: Tensor, outcome: Tensor, intent: Tensor) -> Tensor:
        t = self.transform(self.psi(intent))
        return torch.linalg.vecdot(self.a(t * self.phi(state)), self.b(t * self.psi(outcome)))

    def target_values(
        self, state: Tensor, state_next: Tensor, outcome: Tensor, intent: Tensor
    ) -> TargetValues:
        """The three values share their factors, each of which is computed once."""
        psi = self.psi(intent)
        t = self.transform(psi)
        here, there = self.a(t * self.phi(state)), self.a(t * self.phi(state_next))
        to_outcome, to_intent = self.b(t * self.psi(outcome)), self.b(t * psi)
        dot = torch.linalg.vecdot
        return TargetValues(dot(there, to_outcome), dot(there, to_intent), dot(here, to_intent))


class Monolithic(nn.Module):
    """One MLP on (s, g, z)."""

    def __init__(self, n_features: int, config: ICVFConfig) -> None:
        super().__init__()
        self.net = nn.Sequential(_body(3 * n_features, config), _linear(1, config))

    def forward(self, state: Tensor, outcome: Tensor, intent: Tensor) -> Tensor:
        return self.net(torch.cat([state, outcome, intent], -1)).squeeze(-1)


def target_values(
    network: nn.Module, state: Tensor, state_next: Tensor, outcome: Tensor, intent: Tensor
) -> TargetValues:
    if isinstance(network, Multilinear):
        return network.target_values(state, state_next, outcome, intent)
    states, outcomes = torch.cat([state_next, state_next, state]), torch.cat([outcome, intent, intent])
    return TargetValues(*network(states, outcomes, intent.repeat(3, 1)).chunk(3, dim=1))
