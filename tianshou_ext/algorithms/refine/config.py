"""The options of `RefinePolicy` and of the recipe `refine`. Nothing here imports torch."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import ClassVar, Literal

from tianshou_ext.config.checks import Names, check_options
from tianshou_ext.config.inputs import input_run
from tianshou_ext.config.needs import Context, Need
from tianshou_ext.errors import require
from tianshou_ext.runs.config import EpisodicConfig, PretrainConfig, RobotConfig

DEFAULT_GAMMA = 0.99
ONLINE_STEPS, OFFLINE_UPDATES = 100_000, 4_000
DEFAULT_SAMPLES = 12


@dataclass(frozen=True, kw_only=True)
class RefineConfig:
    """The refiner. Edits and noise are in units of the clone's own error on the demonstrations."""

    main_options: ClassVar[Names] = ("assume_success", "learned_reward", "samples", "gamma")

    assume_success: bool = False
    """Take every demonstration to end in success, and read no recorded rewards."""
    learned_reward: bool | Literal["marked"] = False
    """Take them so too, and learn from their ends a detector of success, which replaces every reward. With
    `marked`, only those that earn a sparse reward or are marked as successes count, as always offline."""
    gamma: float | None = None
    """Discount for each step. Default: 1 - 3 / the episode limit in a run, at least 0.98; otherwise 0.99."""
    samples: int | None = None
    """Chunks among which the critics choose. Default: 12, but offline 1 unless the logs are mixed."""
    edit_size: float | None = None
    """Root mean square of the edits. Default: up to 1.5, and none for a strong clone of calm data."""
    max_edit: float = 3.0
    """Bound on an edit."""
    noise: float = 0.0
    """Standard deviation of a random edit in training, beside the variety of the samples."""
    n_step: int = 4
    """Chunks of rewards in a critic's target."""
    width: int = 128
    """Width of the hidden layers of the critics, the value network and the editor."""
    depth: int = 2
    """Their hidden layers."""
    actor_lr: float = 3e-4
    """Learning rate of the editor."""
    critic_lr: float = 1e-3
    """Learning rate of the critics and the value network."""
    tau: float = 0.02
    """Share by which the averages of the critics and the editor, which act, move at each update."""
    critic_warmup: int = 1_000
    """Updates of the critics before they choose, and before the editor's first. Offline, a round of cloning
    back has as many, and comes after each twice as many."""
    deterministic_eval: bool = False
    """Outside training, draw no random numbers. A flow's samples are then all alike, and often worse."""

    def __post_init__(self) -> None:
        rates = ["actor_lr", "critic_lr", "tau"]
        check_options(
            self,
            positive=["gamma", "samples", "max_edit", "n_step", "width", "depth", *rates],
            non_negative=["noise", "edit_size", "critic_warmup"],
            fraction=["gamma", "tau"],
        )
        require(
            self.learned_reward in (True, False, "marked"),
            f"learned_reward must be true, false or marked, not {self.learned_reward!r}",
        )
        require(self.gamma != 1, "gamma must be below 1, so that returns have bounds")

    @property
    def ends_in_success(self) -> bool:
        """Whether every demonstration is taken to."""
        return self.learned_reward is True or (self.assume_success and not self.learned_reward)

    def needs(self, context: Context) -> Iterator[Need]:
        yield Need(["edit_size", "max_edit", "actor_lr", "noise"], "--env", context.env)
        yield Need(["max_edit", "actor_lr"], "an edit_size above 0", self.edit_size != 0)


@dataclass(frozen=True, kw_only=True)
class RefineRecipe(EpisodicConfig, PretrainConfig, RobotConfig):
    """Clone demonstrations or logs, then improve on the clone by RL: offline, without an environment."""

    main_options: ClassVar[Names] = ("data", "bc", "env", "steps", "seed", "robot")

    needs_env: ClassVar[bool] = False
    default_warmup: ClassVar[int] = 2_000
    default_evaluations: ClassVar[int] = 3

    recipe: Literal["refine"] = "refine"
    bc: str | None = field(default=None, metadata=input_run("BCPolicy", "bc", gives_env=True))
    """The run folder or checkpoint of a clone. Its environment and its data are the defaults."""
    steps: int | None = None  # type: ignore[assignment]
    """The budget. Default: 100,000 environment steps, trials included, or offline 4,000 updates."""
    offline: bool = False
    """Learn from the data alone, even if it or the clone names an environment."""
    n_envs: int | None = None  # type: ignore[assignment]
    """Training environments, stepped together. Default: one for each 100 episodes of the budget, up to 4."""
    eval_every: int | None = None
    """Environment steps from the end of one trial of the gate to the next. Default: a third of the budget."""
    eval_episodes: int = 40
    """Training episodes in a trial, at most."""
    final_episodes: int = 100
    """Episodes in the evaluation of the final policy, which alone is not part of the budget."""
    updates_per_transition: float = 0.15
    """Updates for each environment step."""
    warmup_steps: int | None = None
    """Environment steps before the first update. Default: 2,000, or a quarter of a small budget."""
    warmup_updates: int | None = None  # type: ignore[assignment]
    """Updates made at once when the warm-up ends. Default: the critics' warm-up."""
    policy: RefineConfig = field(default_factory=RefineConfig)

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            self.eval_episodes >= 2, "the gate needs eval_episodes of 2 or more to tell a gain from chance"
        )
        require(not (self.offline and self.env), "--offline plays no episode: drop it or --env")

    @property
    def budget(self) -> int:
        """`steps`, or until they are resolved, their default online."""
        return self.steps or ONLINE_STEPS

    def needs(self, context: Context) -> Iterator[Need]:
        episodes = ["n_envs", "env_workers", "eval_episodes", "stop_return", "buffer_size"]
        yield Need(
            [*episodes, "updates_per_transition", "warmup_steps", "warmup_updates"], "--env", context.env
        )
