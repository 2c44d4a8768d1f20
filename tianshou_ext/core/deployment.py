"""What must go with a policy wherever it acts, beside its networks."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self


@dataclass(frozen=True)
class Deployment:
    """It is saved with the policy, and a policy that builds on another inherits it.

    Attributes:
        max_action_change, robot, env_keys: the options of the run that trained it.
    """

    max_action_change: float | list[float] | None = None
    robot: bool = False
    env_keys: dict[str, str] = field(default_factory=dict)

    def to_data(self) -> dict[str, Any]:
        """The entries that are set, as plain data."""
        return {name: value for name, value in vars(self).items() if value}

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> Self:
        return cls(**data)
