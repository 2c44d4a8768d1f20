"""The recipes `tdmpc` and `skill-tdmpc`."""

from dataclasses import asdict, replace
from typing import Any

from tianshou_ext.algorithms.common.recipe import build_over_skills, collector_for, resolve_over_skills
from tianshou_ext.algorithms.tdmpc.config import SkillTDMPCRecipe, TDMPCRecipe
from tianshou_ext.algorithms.tdmpc.policy import TDMPCPolicy, default_shift
from tianshou_ext.algorithms.tdmpc.prior import TDMPCPriorPolicy
from tianshou_ext.nn.observations import ObservationPreprocessor
from tianshou_ext.runs.setup import Setup, replay_buffer
from tianshou_ext.runs.task import Task

OWN_NETWORKS = ("encoder",)  # the planner's, though skills that are trained first take one too


def resolve(config: TDMPCRecipe | SkillTDMPCRecipe, task: Task) -> TDMPCRecipe | SkillTDMPCRecipe:
    if isinstance(config, SkillTDMPCRecipe):
        options = _with_shift(config.policy, task.load("skills").observations)
        return resolve_over_skills(replace(config, policy=options), task, options.pretrain_updates > 0)
    options = _with_shift(
        config.policy, ObservationPreprocessor(task.observation_space, config.policy.obs_keys)
    )
    if options.gamma is None:
        longest = options.default_gamma  # a longer horizon takes more steps to learn than it gains
        options = replace(options, gamma=task.discount(options.action_repeat, high=longest) or longest)
    return replace(config, policy=options, warmup_steps=config.warmup(options.action_repeat))


def _with_shift(options: Any, observations: ObservationPreprocessor) -> Any:
    """Cameras that differ in size keep a default each, which one number cannot say."""
    shifts = set(map(default_shift, observations.cameras.shapes))
    return (
        replace(options, image_shift=shifts.pop())
        if options.image_shift is None and len(shifts) == 1
        else options
    )


def build(config: TDMPCRecipe | SkillTDMPCRecipe, task: Task) -> Setup:
    if isinstance(config, SkillTDMPCRecipe):
        return _build_over_skills(config, task)
    collector = collector_for(config, task)
    policy = TDMPCPolicy(**task.spaces, device=config.device, **asdict(config.policy), **task.networks)
    return Setup(policy, replay_buffer(config, policy.steps_per_action), collector=collector)


def _build_over_skills(config: SkillTDMPCRecipe, task: Task) -> Setup:
    setup = build_over_skills(TDMPCPriorPolicy, config, task)
    policy: Any = setup.policy
    if config.data and config.policy.pretrain_updates and not (task.resumes or config.init):
        policy.pretrain(task.data)

    def finish(*_: Any) -> dict[str, Any]:
        return {"prediction_error": float(policy.prediction_error)} if policy.prediction_error else {}

    return replace(setup, finish=finish)
