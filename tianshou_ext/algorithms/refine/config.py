"""The options of `RefinePolicy` and of the recipe `refine`. Nothing here imports torch."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import ClassVar, Literal, NamedTuple

from tianshou_ext.errors import Names, check_options, require
from tianshou_ext.needs import Context, Need
from tianshou_ext.runs.config import OffPolicyConfig, PretrainConfig, RobotConfig, input_run

DEFAULT_GAMMA = 0.99
EDIT_GAIN = 5  # before the tanh, so that the editor follows the critics within a few updates
LEAST_UNIT = 0.03  # or the clone of a flawless script would never explore
CLONE_BACK_BATCH = 256
USEFUL_NOISE = 0.11  # in normalised actions: with less, the critics cannot tell one edit from another


class Schedule(NamedTuple):
    n_step: int
    updates_per_transition: float


def default_schedule(n_actions: int) -> Schedule:
    """Critics of many action dimensions are slow to be right, so they bootstrap less and get more data."""
    return Schedule(5, 0.25) if n_actions > 8 else Schedule(3, 0.375)


def default_noise(clone_error: float) -> float:
    """In units of that error."""
    return round(min(max(USEFUL_NOISE / max(clone_error, LEAST_UNIT), 0.5), 1.0), 2)


@dataclass(frozen=True, kw_only=True)
class RefineConfig:
    """The refiner. Edits and noise are in units of the clone's own error on the demonstrations."""

    main_options: ClassVar[Names] = ("assume_success", "learned_reward", "noise", "gamma")

    assume_success: bool = False
    """Take every demonstration to end in success, and read no recorded rewards."""
    learned_reward: bool = False
    """Take them so too, and learn from their ends a detector of success, which replaces every reward."""
    gamma: float | None = None
    """Discount for each step. Default: 1 - 3 / the episode limit in a run, and otherwise 0.99."""
    noise: float | None = None
    """Standard deviation in exploration. Default: from 0.5 for a sloppy clone to 1 for an exact one."""
    edit_size: float = 1.0
    """Root mean square of the edits that the editor aims for."""
    max_edit: float = 2.0
    """Bound on an edit."""
    n_step: int | None = None
    """Chunks of rewards in a critic's target. Default: 3, or 5 with more than 8 action dimensions."""
    elite: float = 0.3
    """Share of the online episodes, the best ones, that count as demonstrations."""
    width: int = 128
    """Width of the hidden layers of the editor and the critics."""
    depth: int = 2
    """Their hidden layers."""
    actor_lr: float = 3e-4
    """Learning rate of the editor."""
    critic_lr: float = 1e-3
    """Learning rate of the critics."""
    tau: float = 0.02
    """Share by which the target critics move at each update."""
    critic_warmup: int = 1_000
    """Updates of the critics alone, before the editor's first."""
    actor_interval: int = 2
    """Updates of the critics for each one of the editor."""
    average_tau: float = 0.01
    """Share by which the editor's average, which acts outside training, moves at each of its updates."""
    clone_interval: int = 1_875
    """Updates between rounds of cloning the best episodes back."""
    clone_updates: int = 300
    """Updates of the clone in each round. With 0, the clone stays as it is."""
    clone_noise: float = 0.3
    """Share of its first input noise that the clone keeps there, as online episodes fill the gaps."""
    clone_lr: float = 3e-4
    """Learning rate of the clone."""
    deterministic_eval: bool | None = None
    """Act without noise outside training. Default: true, unless a run's result is better with it."""

    def __post_init__(self) -> None:
        rates = ["actor_lr", "critic_lr", "clone_lr", "tau", "average_tau"]
        check_options(
            self,
            positive=[
                "gamma",
                "edit_size",
                "max_edit",
                "n_step",
                "width",
                "depth",
                "actor_interval",
                "clone_interval",
                *rates,
            ],
            non_negative=["noise", "clone_noise", "critic_warmup", "clone_updates"],
            fraction=["gamma", "elite", "tau", "average_tau"],
        )
        require(self.gamma != 1, "gamma must be below 1, so that returns have bounds")

    @property
    def ends_in_success(self) -> bool:
        """Whether every demonstration is taken to."""
        return self.assume_success or self.learned_reward

    def needs(self, context: Context) -> Iterator[Need]:
        cloning = ["clone_interval", "clone_noise", "clone_lr"]
        yield Need(cloning, "clone_updates above 0", self.clone_updates)
        yield Need([*cloning, "clone_updates"], "an elite above 0", self.elite or not self.clone_updates)


@dataclass(frozen=True, kw_only=True)
class RefineRecipe(OffPolicyConfig, PretrainConfig, RobotConfig):
    """Clone demonstrations of a task, then improve on the clone by RL."""

    main_options: ClassVar[Names] = ("data", "bc", "env", "steps", "seed", "robot")

    default_warmup: ClassVar[int] = 4_000

    recipe: Literal["refine"] = "refine"
    bc: str | None = field(default=None, metadata=input_run("BCPolicy", "bc", gives_env=True))
    """The run folder or checkpoint of a clone. Its environment and its data are the defaults."""
    eval_every: int | None = 10_000
    """Environment steps between evaluations."""
    eval_episodes: int = 100
    """Episodes on which a candidate must beat the clone, at each evaluation during training."""
    final_episodes: int = 100
    """Episodes in the evaluations of the final policy and of the clone."""
    updates_per_transition: float | None = None  # type: ignore[assignment]
    """Updates for each environment step. Default: 0.375, or 0.25 with more than 8 action dimensions."""
    warmup_steps: int | None = None
    """Environment steps before the first update. Default: 4,000, or a quarter of a small budget."""
    warmup_updates: int | None = None  # type: ignore[assignment]
    """Updates made at once when the warm-up ends. Default: the critics' warm-up."""
    policy: RefineConfig = field(default_factory=RefineConfig)

    def __post_init__(self) -> None:
        super().__post_init__()
        require(not self.prioritized, "refine samples the best episodes itself, so it cannot be prioritized")
        require(
            self.eval_episodes >= 2, "the gate needs eval_episodes of 2 or more to tell a gain from chance"
        )
