"""The parts of a user's network that came frozen. They stay in evaluation mode, and copies share them."""

import copy
from typing import Self, TypeVar

from torch import nn

M = TypeVar("M", bound=nn.Module)


def is_frozen(network: nn.Module) -> bool:
    return not any(parameter.requires_grad for parameter in network.parameters())


def frozen_parts(network: nn.Module | None) -> list[nn.Module]:
    """`network` if it is frozen, or else its frozen sub-modules, but none without weights, as dropout is."""
    if not isinstance(network, nn.Module):
        return []
    if is_frozen(network):
        return [network]
    return [part for child in network.children() if list(child.parameters()) for part in frozen_parts(child)]


def set_mode(module: nn.Module | None, training: bool) -> None:
    """`module.train(training)`, in a tenth of the time."""
    if module is not None and type(module).train is not nn.Module.train:
        module.train(training)
    elif module is not None:
        vars(module)["training"] = training
        for child in module._modules.values():
            set_mode(child, training)


class HoldsFrozen(nn.Module):
    """A module around a user's network. What was frozen is noted once, as a target copy freezes the rest."""

    frozen_parts: list[nn.Module]

    def train(self, mode: bool = True) -> Self:
        vars(self)["training"] = mode
        for child in self._modules.values():
            set_mode(child, mode)
        for part in self.frozen_parts:
            set_mode(part, False)
        return self


def _held(network: nn.Module) -> list[nn.Module]:
    return [part for one in network.modules() if isinstance(one, HoldsFrozen) for part in one.frozen_parts]


def shared_copy(network: M) -> M:
    """A deep copy, except of the frozen parts of a user's encoder."""
    return copy.deepcopy(
        network, {id(module): module for part in _held(network) for module in part.modules()}
    )


def trainable_copy(network: M) -> M:
    """A `shared_copy` in which everything else trains."""
    twin = shared_copy(network).requires_grad_()
    for part in _held(twin):
        part.requires_grad_(False)
    return twin
