"""Every recipe's options. Nothing here imports torch, so `--help` and a typing error answer at once."""

from dataclasses import dataclass, field, is_dataclass
from typing import Any, Literal, get_type_hints

from tianshou_ext.errors import require
from tianshou_ext.policies.skills.config import SkillPriorSACConfig, SkillVAEConfig
from tianshou_ext.runs.config import OfflineConfig, OffPolicyConfig


def from_options(kind: type, options: dict[str, Any]) -> Any:
    """The dataclass `kind` from nested dicts."""
    hints = get_type_hints(kind)
    nested = {name: from_options(hints[name], options[name]) for name in options if is_dataclass(hints[name])}
    return kind(**options | nested)


@dataclass(kw_only=True)
class SkillsRecipe(OfflineConfig):
    """Learn skills and their prior from demonstrations."""

    recipe: Literal["skills"] = "skills"
    """The recipe that these options are for."""
    steps: int = 3_000
    """The budget, in updates."""
    policy: SkillVAEConfig = field(default_factory=SkillVAEConfig)


@dataclass(kw_only=True)
class OverSkills(OffPolicyConfig):
    """A run whose decisions are skills."""

    skills: str | None = None
    """The run folder or checkpoint of the skills. Its environment is the default."""
    steps: int = 300_000
    """The budget, in environment steps, warm-up included."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.skills, "this recipe needs --skills, the folder of a `train skills` run")


@dataclass(kw_only=True)
class SkillSACRecipe(OverSkills):
    """Learn a task with SAC over skills, held near their prior."""

    recipe: Literal["skill-sac"] = "skill-sac"
    """The recipe that these options are for."""
    updates_per_decision: float = 0.5
    """Updates for each skill collected."""
    policy: SkillPriorSACConfig = field(default_factory=SkillPriorSACConfig)
