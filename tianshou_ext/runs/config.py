"""The options that all recipes share. Nothing here imports torch."""

from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, Literal

from tianshou_ext.config.checks import check_options
from tianshou_ext.config.inputs import input_run, input_runs
from tianshou_ext.config.needs import Context, Need
from tianshou_ext.errors import require

# Each run takes its environments' seeds from its own block, so runs with different seeds share none.
SEED_BLOCK, EVAL_SEEDS, FINAL_SEEDS = 10_000, 5_000, 7_500

Preset = dict[str, Any]
"""Options that replace the defaults, under their names on the command line."""


@dataclass(frozen=True, kw_only=True)
class RunConfig:
    """What every run needs."""

    default_evaluations: ClassVar[int] = 10
    tells_tasks: ClassVar[bool] = False  # whether its policy is told which of the data's tasks to do

    recipe: str = ""
    """The recipe that these options are for."""
    env: str | None = None
    """A Gymnasium id, or module:factory for your own environment."""
    env_kwargs: dict[str, Any] = field(default_factory=dict)
    """Arguments for the environment, such as '{"g": 9.81}'."""
    env_keys: dict[str, str] = field(default_factory=dict)
    """Your own entries of `info` for success, takeover and human_action, such as '{"success": "solved"}'."""
    steps: int = 100_000
    """The budget: environment steps, warm-up included, or updates for an offline recipe."""
    seed: int = 0
    """Seeds the networks, the sampling and the environments."""
    preset: str | None = None
    """A named set of defaults, such as an original paper's."""
    init: str | None = field(default=None, metadata=input_run(None))
    """A run folder or checkpoint whose weights and normalisers this run starts from."""
    encoder: str | None = None
    """What reads the cameras: a pretrained model's name on Hugging Face, its folder, or `objects`."""
    batch_size: int = 128
    """Samples in an update."""
    eval_every: int | None = None
    """Steps between evaluations. Default: a tenth of the budget."""
    final_episodes: int = 50
    """Episodes in the evaluation of the final policy. An offline recipe may have 0."""
    checkpoint_every: int | None = None
    """Steps between checkpoints. Default: as eval_every, and on a robot after every episode."""
    device: str = "cpu"
    """The torch device."""
    threads: int = 1
    """Threads of torch and of BLAS. Networks of the default sizes gain little from more."""
    backend: Literal["auto", "kernel", "torch", "cuda-graph"] = "auto"
    """Force the fast CPU kernel, torch, or the untried CUDA graphs. Default: the kernel where it applies."""
    progress: bool = True
    """Show a progress bar."""
    logger: Literal["tensorboard", "wandb"] = "tensorboard"
    """With wandb, the log goes to Weights & Biases too."""

    def __post_init__(self) -> None:
        check_options(
            self,
            positive=["steps", "batch_size", "eval_every", "checkpoint_every", "threads"],
            non_negative=["final_episodes"],
        )
        require(0 <= self.seed < 2**32, f"seed must be between 0 and 2**32 - 1, not {self.seed}")
        require(
            self.env_keys.keys() <= {"success", "takeover", "human_action"},
            f"env_keys takes success, takeover and human_action, not {', '.join(self.env_keys)}",
        )

    def default_env_kwargs(self, env: str | None) -> dict[str, Any]:
        """Arguments that this recipe gives the environment `env`, unless `env_kwargs` has others."""
        return {}

    def default_eval_every(self) -> int:
        return max(self.steps // self.default_evaluations, 1)

    @property
    def train_seed(self) -> int:
        return self.seed * SEED_BLOCK % 2**31

    @property
    def eval_seed(self) -> int:
        return self.train_seed + EVAL_SEEDS

    @property
    def final_seed(self) -> int:
        return self.train_seed + FINAL_SEEDS

    def needs(self, context: Context) -> Iterator[Need]:
        yield Need(["env_kwargs", "env_keys"], "--env", context.env)
        yield Need(["final_episodes"], "--env", context.env or not self.final_episodes)


@dataclass(frozen=True, kw_only=True)
class DataConfig:
    """Recorded episodes, and how to read them."""

    data: str | list[str] | None = None
    """The episodes: files, folders or patterns, or a Minari id."""
    data_keys: dict[str, str | list[str] | None] = field(default_factory=dict)
    """The arrays' names by role, where they are unusual, such as '{"obs": "qpos"}'."""
    tasks: bool | list[str | int] | str | int | None = None
    """The tasks to read: their names or numbers, true if each has a folder or file, or false for none."""
    episode_length: int | None = None
    """The step limit of the recorded episodes, if the file does not mark the end of each one."""
    layout: Literal["flat", "stacked", "vector"] | None = None
    """Whether arrays are [steps], [episodes, steps] or [steps, environments], if they do not show it."""
    autoreset: Literal["next-step", "same-step", "disabled"] | None = None
    """How the vector environment of a log reset itself, if the rows do not show it."""
    action_units: Literal["env", "unit"] | None = None
    """Whether recorded actions are in the environment's units or in [-1, 1]. Default: as the format says."""
    out_of_bounds: Literal["clip", "rescale"] | None = None
    """What to do with recorded actions outside the bounds. Default: clip a few, and refuse many."""
    cameras: bool | list[str] | str | None = None
    """The data's cameras to read: true for all, false, or their names. Default: the environment's."""
    image_size: int | list[int] | None = None
    """Resize their frames to this shorter side, or to [height, width]. Default: as the environment's."""
    max_gb: float = 8.0
    """Larger data is refused before it is read, and the frames of cameras are kept on disk."""

    def needs(self, context: Context) -> Iterator[Need]:
        yield Need([field.name for field in fields(DataConfig)], "--data", self.data)
        yield Need(["out_of_bounds"], "--env", context.env)


@dataclass(frozen=True, kw_only=True)
class RobotConfig(RunConfig):
    """A run that may drive a real robot, as its policy knows the task before its first step."""

    tells_tasks: ClassVar[bool] = True

    robot: bool = False
    """Make the environment only once, send it no action but the policy's, and update between episodes."""
    max_action_change: float | list[float] | None = None
    """How far an action may be from the one before, in its own units: one number, or one for each."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_options(self, positive=["max_action_change"])

    def needs(self, context: Context) -> Iterator[Need]:
        yield Need(["robot"], "--env", context.env)
        if isinstance(self, OnlineConfig):
            yield Need(["env_workers"], "a run without --robot", not self.robot)
            yield Need(["n_envs"], "a run without --robot", not self.robot or self.n_envs in (1, None))


@dataclass(frozen=True, kw_only=True)
class OfflineConfig(DataConfig, RunConfig):
    """A run that learns from recorded episodes."""

    decay_lr: bool = True
    """Lower the learning rate linearly to a fiftieth of its initial value."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.data, "this recipe needs --data")


@dataclass(frozen=True, kw_only=True)
class PretrainConfig(DataConfig, RunConfig):
    """A run that builds on another run, which it first trains on its data unless that is given."""

    pretrain: dict[str, Any] = field(default_factory=dict)
    """Options for that first run, such as '{"steps": 2000}'."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, run in input_runs(type(self)).items():
            if run.recipe and getattr(self, name):
                require(not self.pretrain, f"--pretrain has nothing to train, as --{name} is given")
            elif run.recipe:
                require(
                    self.data,
                    f"this recipe needs --{name}, a `train {run.recipe}` run, or --data to make one",
                )
        require(not {"out", "recipe"} & self.pretrain.keys(), "--pretrain cannot choose a folder or a recipe")


@dataclass(frozen=True, kw_only=True)
class OnlineConfig(RunConfig):
    """A run that learns in an environment."""

    needs_env: ClassVar[bool] = True  # or else it is offline without one

    n_envs: int = 8
    """Training environments, stepped together."""
    stop_return: float | None = None
    """Stop at the first evaluation whose mean return is this high."""
    eval_episodes: int = 20
    """Episodes in each evaluation during training."""
    env_workers: Literal["inline", "subprocess", "ray"] = "inline"
    """Where the training environments run: in this process, in one process each, or as Ray actors."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_options(self, positive=["n_envs", "eval_episodes", "final_episodes"])

    @property
    def info_keys(self) -> tuple[str, ...]:
        """The entries of `info` that training reads beside the policy's own."""
        return ()


@dataclass(frozen=True, kw_only=True)
class OnPolicyConfig(OnlineConfig):
    """A run that learns from fresh rollouts."""

    n_envs: int = 32
    """Training environments, stepped together."""
    rollout_steps: int = 32
    """Steps of each environment between updates."""
    repeat: int = 2
    """Passes over each rollout."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_options(self, positive=["rollout_steps", "repeat"])


@dataclass(frozen=True, kw_only=True)
class ReplayConfig(OnlineConfig):
    """A run that learns from its own replay."""

    default_warmup: ClassVar[int] = 500  # actions

    updates_per_transition: float = 1.0
    """Updates for each transition collected: a skill, or an action with its repeats."""
    warmup_steps: int | None = None
    """Environment steps before the first update. Default: 500 actions or skills, at most steps / 4."""
    warmup_updates: int = 0
    """Updates made at once when the warm-up ends."""
    buffer_size: int = 1_000_000
    """Capacity of the replay buffer, in transitions."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_options(
            self,
            positive=["updates_per_transition", "buffer_size"],
            non_negative=["warmup_steps", "warmup_updates"],
        )

    def warmup(self, steps_per_action: int = 1) -> int:
        """`warmup_steps`, or its default."""
        default = min(self.default_warmup * steps_per_action, self.steps // 4)
        return default if self.warmup_steps is None else self.warmup_steps


@dataclass(frozen=True, kw_only=True)
class OffPolicyConfig(ReplayConfig):
    """A run that updates after every few steps."""

    prioritized: bool = False
    """Prioritised replay, by each transition's last TD error (alpha 0.6, beta 0.4)."""


@dataclass(frozen=True, kw_only=True)
class EpisodicConfig(ReplayConfig):
    """A run that updates between episodes."""
