"""Loading weights that were saved before a module gained a buffer."""

from typing import Any

from torch import Tensor, nn


class Upgradable(nn.Module):
    """A module whose `load_state_dict` also takes the weights of earlier releases."""

    def missing_in_old_files(self, weights: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
        """By name, the values with which it acts as it did. Its saved `weights` begin with `prefix`."""
        raise NotImplementedError

    def upgrade(self, weights: dict[str, Tensor], prefix: str) -> None:
        for name, value in self.missing_in_old_files(weights, prefix).items():
            weights.setdefault(prefix + name, value)

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *args: Any) -> None:
        self.upgrade(state_dict, prefix)
        super()._load_from_state_dict(state_dict, prefix, *args)


def upgraded(weights: dict[str, Tensor], model: nn.Module) -> dict[str, Tensor]:
    """A copy of `weights` with all that `model.load_state_dict` would add, to compare with the model's."""
    weights = dict(weights)
    for path, module in model.named_modules(remove_duplicate=False):
        if isinstance(module, Upgradable):
            module.upgrade(weights, f"{path}.".lstrip("."))
    return weights
