"""What must go with a policy wherever it acts, beside its networks."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from tianshou_ext.data.episodes.schema import Schema


@dataclass(frozen=True)
class Deployment:
    """It is saved with the policy, and a policy that builds on another inherits it.

    Attributes:
        max_action_change, robot, env_keys: the options of the run that trained it.
        schema: what it was trained on. Whatever it meets later is matched against that.
    """

    max_action_change: float | list[float] | None = None
    robot: bool = False
    env_keys: dict[str, str] = field(default_factory=dict)
    schema: Schema | None = None

    def to_data(self) -> dict[str, Any]:
        """The entries that are set, as plain data."""
        entries = vars(self) | {"schema": self.schema and self.schema.to_data()}
        return {name: value for name, value in entries.items() if value}

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> Self:
        return cls(**{**data, "schema": data.get("schema") and Schema.from_data(data["schema"])})
