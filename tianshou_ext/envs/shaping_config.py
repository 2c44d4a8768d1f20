"""The options of shaping, apart from the code that needs torch."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from tianshou_ext.config.checks import check_options
from tianshou_ext.config.needs import Context, Need

GOAL_KEY = "goal_obs"


@dataclass(frozen=True, kw_only=True)
class ShapingConfig:
    """How --icvf shapes the rewards."""

    goal: list[float] | dict[str, Any] | str = GOAL_KEY
    """The goal observation, or the key under which the environment's info holds it."""
    scale: float = 1.0
    """The potential's rise from out of reach to the goal, in the units of the reward."""
    zero_at: Literal["far", "goal"] = "goal"
    """Where the potential is 0. It needs discounted shaping."""
    discounted: bool = False
    """Discount the next potential as the learner does, which provably keeps the optimal policy unchanged."""

    def __post_init__(self) -> None:
        check_options(self, positive=["scale"])

    def needs(self, context: Context) -> Iterator[Need]:
        yield Need(["zero_at"], "--shaping.discounted", self.discounted)
