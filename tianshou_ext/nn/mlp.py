"""MLPs, alone or as an ensemble that costs one batched product a layer."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor, nn

ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "relu": partial(nn.ReLU, inplace=True),
    "leaky_relu": partial(nn.LeakyReLU, 0.2, inplace=True),
    "silu": nn.SiLU,
    "elu": nn.ELU,
    "gelu": partial(nn.GELU, "tanh"),
}


class EnsembleLinear(nn.Module):
    """K independent linear layers: [B, in] or [K, B, in] to [K, B, out]."""

    def __init__(self, n_in: int, n_out: int, members: int) -> None:
        super().__init__()
        layers = [nn.Linear(n_in, n_out) for _ in range(members)]
        self.weight = nn.Parameter(torch.stack([layer.weight.T for layer in layers]))
        self.bias = nn.Parameter(torch.stack([layer.bias[None] for layer in layers]))

    def forward(self, x: Tensor) -> Tensor:
        weight = self.weight
        members, _, n_out = weight.shape
        if n_out == 1:  # a batched product with one column is three times as slow
            return (x * weight.mT).sum(-1, keepdim=True) + self.bias
        return torch.baddbmm(
            self.bias, x if x.shape[:-2] == (members,) else x.expand(members, -1, -1), weight
        )


def linear(n_in: int, n_out: int, members: int | None = None) -> nn.Module:
    return nn.Linear(n_in, n_out) if members is None else EnsembleLinear(n_in, n_out, members)


def layer_norm(width: int, eps: float = 1e-5) -> nn.Module:
    """Without scale and shift, so that one module serves all members of an ensemble."""
    return nn.LayerNorm(width, eps, elementwise_affine=False)


def mlp(
    n_in: int,
    hidden: Sequence[int],
    n_out: int,
    *,
    activation: str = "relu",
    norm: str = "none",
    members: int | None = None,
) -> nn.Sequential:
    """`norm` is "none", "layer" (in every hidden layer) or "batch" (in all but the first)."""
    layers: list[nn.Module] = []
    for width in hidden:
        if norm == "batch" and layers:
            layers += [nn.Linear(n_in, width, bias=False), nn.BatchNorm1d(width)]
        else:
            layers += [linear(n_in, width, members), *([layer_norm(width)] if norm == "layer" else [])]
        layers.append(ACTIVATIONS[activation]())
        n_in = width
    return nn.Sequential(*layers, linear(n_in, n_out, members))


def with_dropout(network: nn.Module, x: Tensor, rate: float) -> Tensor:
    """The output of an `mlp` that drops each hidden unit at that `rate`, whatever mode it is in."""
    for depth, layer in enumerate(network.children()):
        if depth and isinstance(layer, nn.Linear):
            x = x * (torch.rand_like(x) >= rate) / (1 - rate)
        x = layer(x)
    return x


@torch.no_grad()
def initialize(network: nn.Module, fill: Callable[[Tensor], Tensor]) -> nn.Module:
    """Zero the bias of every linear layer, and `fill` each member's weight matrix [out, in]."""
    for layer in network.modules():
        if isinstance(layer, nn.Linear | EnsembleLinear):
            for weight in [layer.weight] if isinstance(layer, nn.Linear) else layer.weight.mT:
                weight.copy_(fill(torch.empty(weight.shape)))
            if layer.bias is not None:
                layer.bias.zero_()
    return network


@torch.no_grad()
def scale_output(network: nn.Module, factor: float) -> None:
    """Multiply all outputs of a network that ends in a linear layer by `factor`."""
    *_, last = network.children()
    for parameter in last.parameters():
        parameter.mul_(factor)
