"""The options of runs that shape their rewards, or whose actions are skills."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from tianshou_ext.config.inputs import input_run
from tianshou_ext.config.needs import Context, Need
from tianshou_ext.envs.shaping_config import ShapingConfig
from tianshou_ext.errors import require
from tianshou_ext.runs.config import OffPolicyConfig, OnlineConfig, PretrainConfig


@dataclass(frozen=True, kw_only=True)
class ShapingOptions(OnlineConfig):
    """A run that learns from rewards, which a value function may shape."""

    icvf: str | None = field(default=None, metadata=input_run("ICVFPolicy"))
    """The run folder or checkpoint of a value function to shape the rewards with."""
    shaping: ShapingConfig = field(default_factory=ShapingConfig)

    @property
    def info_keys(self) -> tuple[str, ...]:
        return (self.shaping.goal,) if self.icvf and isinstance(self.shaping.goal, str) else ()

    def needs(self, context: Context) -> Iterator[Need]:
        yield Need(["shaping"], "--icvf", self.icvf)
        yield Need(["shaping.zero_at"], "--shaping.discounted", self.shaping.discounted)


@dataclass(frozen=True, kw_only=True)
class SkillRunConfig(OffPolicyConfig, ShapingOptions, PretrainConfig):
    """A run whose actions are skills."""

    skills: str | None = field(default=None, metadata=input_run("SkillVAEPolicy", "skills", gives_env=True))
    """The run folder or checkpoint of the skills. Its environment is the default."""
    data: str | list[str] | None = None
    """Demonstrations to learn the skills from, to pre-train a planner on, or to start the replay with."""
    replay_data: bool | None = None
    """Start the replay with --data, whose rewards must be this task's. Default: if --skills is given."""
    steps: int = 300_000
    """The budget, in environment steps, warm-up included."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            not (self.seeds_replay and self.icvf),
            "--data cannot seed a shaped replay: drop it or --icvf, or pass --replay-data false",
        )

    @property
    def seeds_replay(self) -> bool:
        """Data that the skills are learned from may be of other tasks, so its rewards count only if asked."""
        return bool(self.data and (self.skills if self.replay_data is None else self.replay_data))

    def needs(self, context: Context) -> Iterator[Need]:
        yield Need(["replay_data"], "--data", self.data or not self.replay_data)
