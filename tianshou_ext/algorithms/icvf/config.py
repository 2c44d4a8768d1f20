"""The options of `ICVFPolicy`. They are the constructor's keywords and the recipe's `--policy.*`."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from tianshou_ext.config.checks import Names, check_options
from tianshou_ext.config.needs import Context, Need
from tianshou_ext.errors import require
from tianshou_ext.runs.config import OfflineConfig, Preset


@dataclass(frozen=True, kw_only=True)
class ICVFConfig:
    """The intention-conditioned value function."""

    main_options: ClassVar[Names] = ("stride", "width", "expectile", "lr")
    paper_options: ClassVar[Names] = (
        "activation",
        "final_observations",
        "goal_reward",
        "reward_shift",
        "terminal",
        "clip_values",
        "adam_eps",
    )

    obs_keys: list[str] | None = None
    """The parts of a dict observation to use, in order. Default: all."""
    normalize_obs: bool = True
    """Standardise observations by the data's mean and standard deviation."""
    network_type: Literal["multilinear", "monolithic"] = "multilinear"
    """Only the multilinear network has features."""
    width: int | list[int] = 64
    """Width of each MLP's layers, or one for each. The last is the number of a member's features."""
    depth: int = 2
    """Layers of each MLP."""
    activation: Literal["relu", "gelu"] = "relu"
    """The activation after each layer. The original uses gelu with a layer norm, and relu without."""
    norm: Literal["layer", "none"] = "layer"
    """Normalisation after each activation."""
    members: int = 2
    """Independent networks in the ensemble."""

    stride: int | None = None
    """Environment steps in one transition. Default: a sixth of the median episode."""
    p_current: float = 0.1
    """Probability that a goal is the state itself."""
    p_future: float = 0.4
    """Probability that a goal is a later state of the episode."""
    p_random: float = 0.5
    """Probability that a goal is any state of the data."""
    p_same_goal: float = 0.8
    """Probability that the outcome is the intent, and not a goal sampled separately."""
    final_observations: bool = True
    """Make each episode's final observation a state too, one that leads to itself."""
    goal_reward: float = 1.0
    """The reward is goal_reward at the goal, 0 elsewhere, plus reward_shift."""
    reward_shift: float = -1.0
    """A constant that is added to every reward."""
    terminal: bool = True
    """Treat reaching the goal as a termination."""

    gamma: float = 0.98
    """Discount per transition."""
    expectile: float = 0.95
    """Weight of transitions whose advantage for the intent is not negative; the others get 1 - expectile."""
    no_intent: bool = False
    """Ignore intents, and so evaluate the data's own policy."""
    clip_values: bool = True
    """Clamp the target network's values to those that the rewards allow."""
    tau: float = 0.05
    """Soft update coefficient of the target network."""
    target_interval: int = 1
    """Updates between soft updates of the target network."""
    lr: float = 3e-3
    """Learning rate."""
    adam_eps: float = 1e-8
    """Adam's epsilon."""

    @property
    def widths(self) -> list[int]:
        return self.width if isinstance(self.width, list) else [self.width] * self.depth

    @property
    def value_range(self) -> tuple[float, float]:
        """The values of a goal that is never reached, and of one that is reached now and for ever."""
        reward = self.goal_reward + self.reward_shift
        return self.reward_shift / (1 - self.gamma), reward if self.terminal else reward / (1 - self.gamma)

    def __post_init__(self) -> None:
        counts = ["width", "depth", "members", "stride", "target_interval"]
        check_options(
            self,
            positive=[*counts, "goal_reward", "tau", "lr", "adam_eps"],
            fraction=["p_current", "p_future", "p_random", "p_same_goal", "gamma", "expectile", "tau"],
        )
        total = self.p_current + self.p_future + self.p_random
        require(
            math.isclose(total, 1, abs_tol=1e-6), f"p_current + p_future + p_random must be 1, not {total:g}"
        )
        require(
            len(self.widths) == self.depth, f"width has {len(self.widths)} layers, but depth is {self.depth}"
        )
        require(0 < self.gamma < 1, f"gamma must be above 0 and below 1, not {self.gamma}")

    def needs(self, context: Context) -> Iterator[Need]:
        sizes = ["network_type", "width", "depth", "activation", "norm", "members"]
        yield Need(sizes, "the default network", "network" not in context.networks)


# The recipes


@dataclass(frozen=True, kw_only=True)
class ICVFRecipe(OfflineConfig):
    """Learn how far states are from each other, from observations alone."""

    main_options: ClassVar[Names] = ("data", "env", "steps", "seed", "preset", "goal")

    recipe: Literal["icvf"] = "icvf"
    steps: int = 4_000
    """The budget, in updates."""
    batch_size: int = 256
    """Samples in an update."""
    goal: list[float] | dict[str, Any] | None = None
    """The goal of value.png. Default: the environment's, or the first episode's last observation."""
    picture_dims: tuple[int, int] | None = None
    """The two dimensions of the observation that value.png shows. Default: the first two."""
    policy: ICVFConfig = field(default_factory=ICVFConfig)

    def needs(self, context: Context) -> Iterator[Need]:
        yield Need(["final_episodes"], "a recipe whose policy acts", False)
        yield Need(["goal"], "numbers in the observation, for value.png", context.numbers)


# The original papers' settings

_ICVF: Preset = {
    "steps": 1_000_000,
    "decay_lr": False,
    "policy.normalize_obs": False,
    "policy.width": 256,
    "policy.norm": "none",
    "policy.members": 2,
    "policy.stride": 1,
    "policy.p_current": 0.2,
    "policy.p_future": 0.5,
    "policy.p_random": 0.3,
    "policy.p_same_goal": 0.5,
    "policy.final_observations": False,
    "policy.gamma": 0.99,
    "policy.expectile": 0.9,
    "policy.clip_values": False,
    "policy.tau": 0.005,
    "policy.lr": 3e-4,
}

PRESETS: dict[str, dict[str, Preset]] = {
    "icvf": {
        "paper": _ICVF,
        "paper-pixels": _ICVF | {"batch_size": 64, "policy.lr": 5e-5, "policy.adam_eps": 3.125e-4},
    },
}
