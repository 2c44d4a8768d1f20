"""Running skills step by step, and the base of policies whose actions are skills."""

import copy
import warnings
from collections.abc import Callable
from typing import Any, Protocol

import gymnasium as gym
import numpy as np
import torch
from tianshou.data import Batch, ReplayBuffer
from tianshou.env import BaseVectorEnv
from torch import Tensor

from tianshou_ext.core.graph import blank_inputs, input_name
from tianshou_ext.core.policy import Learner
from tianshou_ext.envs.skills import SKILL_STEPS, Skills, SkillVectorEnv, check_action_space
from tianshou_ext.errors import require
from tianshou_ext.nn.mixture import Mixture
from tianshou_ext.nn.observations import ObservationPreprocessor

LEAST_SKILL_EFFECT = 0.015  # a collapsed decoder's own error can reach 0.013


class SkillsWithPrior(Skills, Protocol):
    """What a learner needs of a skill model, which must be a torch module. `SkillVAEPolicy` is one."""

    observation_space: gym.Space
    observations: ObservationPreprocessor
    examples: Tensor  # flat observations [N, O] at which the prior can be trusted

    def prior_at(self, flat: Tensor) -> Mixture: ...

    def constructor_spec(self) -> dict[str, Any]: ...


def warn_if_no_control(skills: Any) -> None:
    """For a skill model that has a `skill_effect`. Its losses would not show a collapse."""
    effect = skills.skill_effect() if hasattr(skills, "skill_effect") else None
    if effect is not None and effect < LEAST_SKILL_EFFECT:
        warnings.warn(
            f"these skills give a learner almost no control (skill_effect is {effect:.2g}, under "
            f"{LEAST_SKILL_EFFECT}): the decoder acts alike whichever is chosen. If the demonstrations "
            "show the task itself, use `train refine`. If not, record more varied ones, or lower beta",
            stacklevel=3,
        )


def advance_skills(
    skills: Skills, parts: dict[str, Any], state: Batch | None, select_skill: Callable[[Any], np.ndarray]
) -> tuple[Any, np.ndarray, Batch]:
    """Move N episodes on by one step, and start a skill from `select_skill` where the last one has ended.

    `parts` are the observations by path. In `state`, a row of zeros is a new episode. The results are the
    frames that the skills see, the steps [N] within the skills, and the next state, with their `plan`.
    """
    current = parts[""] if "" in parts else Batch(parts)
    step = np.zeros(len(current), int) if state is None else state.step
    frames, remembered = current, {}
    if skills.frames == 2:
        previous = copy.deepcopy(current)
        if state is not None:
            previous[step > 0] = state.frame[step > 0]
        frames, remembered = Batch(previous=previous, current=current), {"frame": copy.deepcopy(current)}
    running = step % skills.horizon > 0
    if state is not None and running.all():
        plan = state.plan
    else:
        plan = skills.start_skill(frames, select_skill(frames))
        if state is not None:
            plan[running] = state.plan[running]
    return frames, step % skills.horizon, Batch(step=step + 1, plan=plan, **remembered)


def initial_skill_state(skills: Skills, preprocessor: ObservationPreprocessor) -> dict[str, np.ndarray]:
    """The state of `trace_skills` at the start of an episode."""
    previous = blank_inputs(preprocessor, "previous") if skills.frames == 2 else {}
    return {"step": np.zeros(1, np.int64), **skills.blank_plan(), **previous}


def trace_skills(
    skills: Skills, obs: dict[str, Tensor], state: dict[str, Tensor], select_skill: Callable[[Any], Tensor]
) -> tuple[Tensor, dict[str, Tensor]]:
    """`advance_skills` and the action, without a branch, for export. `export` checks that the two agree."""
    step, (plan_name,) = state["step"], skills.blank_plan()
    frames: dict[str, Any] = obs
    remembered = {}
    if skills.frames == 2:
        previous = {path: state[input_name("previous", path)].where(step > 0, x) for path, x in obs.items()}
        frames = {"previous": previous.get("", previous), "current": obs.get("", obs)}
        remembered = {input_name("previous", path): x.clone() for path, x in obs.items()}
    act, plan = skills.traced_skill_action(
        frames, select_skill(frames), state[plan_name], step % skills.horizon
    )
    return act, {"step": step + 1, plan_name: plan, **remembered}


class SkillLearner(Learner):
    """A policy whose action may be a skill, which its `low_level` turns into actions of the environment."""

    novelty = 0.0  # the weight of the bonus that is paid at present
    _lacks_wrapper = False

    @property
    def low_level(self) -> Skills | None:
        """None if the policy's actions are the environment's already."""
        raise NotImplementedError

    @property
    def steps_per_action(self) -> int:
        return self.low_level.horizon if self.low_level else 1

    @property
    def frame_preprocessor(self) -> ObservationPreprocessor:
        return self.low_level.frame_preprocessor if isinstance(self.low_level, Learner) else self.observations

    @property
    def env_action_space(self) -> gym.Space:
        return (self.low_level or self).action_space

    def frames_of(self, obs: Any) -> Any:
        """What the policy sees at each of some consecutive observations, as the environment gave them."""
        if self.low_level is None or self.low_level.frames == 1:
            return obs
        current = Batch(obs) if isinstance(obs, dict) else obs
        return Batch(previous=current[np.maximum(np.arange(len(current)) - 1, 0)], current=current)

    def durations(self, info: Any) -> np.ndarray | float:
        """The share of a whole skill that each transition took, so that its discount is γ to that power.

        It is 1 for a transition that was added to the buffer without its count of steps.
        """
        if self.low_level is None or SKILL_STEPS not in info:
            return 1.0
        steps = info[SKILL_STEPS]
        return np.where(steps, steps / self.low_level.horizon, 1.0)

    def check_env(self, env: gym.Env) -> None:
        self.frame_preprocessor.check_space(env.observation_space)
        acting = self.low_level or self
        check_action_space(acting.action_space, env.action_space, acting.bounds_from_data)

    def wrap(self, envs: BaseVectorEnv) -> BaseVectorEnv:
        return envs if self.low_level is None else SkillVectorEnv(envs, self.low_level)

    def start_from(self, weights: dict[str, Tensor]) -> None:
        if isinstance(self.low_level, Learner):
            for name, tensor in self.low_level.state_dict().items():
                require(
                    torch.equal(tensor.cpu(), weights[f"skills.{name}"]), "it was trained over other skills"
                )
        super().start_from(weights)

    # Seeking the first reward

    def end_novelty_at_a_find(self, buffer: ReplayBuffer) -> None:
        """The bonus lasts only while every step in `buffer` paid the same, and none ended the task."""
        if self.novelty:
            rows, info = buffer.sample_indices(0), getattr(buffer, "info", Batch())
            pay = buffer.rew[rows] / self.durations(info[rows] if SKILL_STEPS in info else ())
            if buffer.terminated[rows].any() or not np.allclose(pay, pay[0], atol=0):
                self.novelty = 0.0

    def with_novelty(self, rew: Tensor, obs_next: Tensor) -> Tensor:
        """Scaled rewards [..., B], with a bonus for the standardised rows [N, O] that they led to.

        A batch is dense where the agent has often been. So the bonus grows with the distance to the nearest
        other row of the batch (Seo et al. 2021). Its mean is 0, and its unit is the mean distance.
        """
        if not self.novelty or rew.shape[-1] < 2:
            return rew
        rows = obs_next.detach().unflatten(0, rew.shape)
        nearest = torch.cdist(rows, rows).topk(2, largest=False).values[..., 1]
        return rew + self.novelty * (nearest - nearest.mean()) / (nearest.mean() + 1e-6)

    # Without the wrapper, as `Agent` and an exported model act

    def next_action(self, obs: np.ndarray, state: Any, deterministic: bool | None) -> tuple[np.ndarray, Any]:
        if self.low_level is None:
            return super().next_action(obs, state, deterministic)
        skill_state, own_state = state or (None, None)

        def select_skill(frames: Any) -> np.ndarray:
            nonlocal own_state
            skill, own_state = Learner.next_action(self, frames, own_state, deterministic)
            return skill

        parts = self.frame_preprocessor.select(obs)
        frames, step, skill_state = advance_skills(self.low_level, parts, skill_state, select_skill)
        return self.low_level.skill_action(frames, skill_state.plan, step), (skill_state, own_state)

    def initial_state(self) -> dict[str, np.ndarray]:
        return initial_skill_state(self.low_level, self.frame_preprocessor) if self.low_level else {}

    def traced_step(
        self, obs: dict[str, Tensor], state: dict[str, Tensor]
    ) -> tuple[Tensor, dict[str, Tensor]]:
        if self.low_level is None:
            return super().traced_step(obs, state)
        return trace_skills(
            self.low_level, obs, state, lambda frames: Learner.traced_step(self, frames, {})[0]
        )

    # Refusing a collector whose environments lack the wrapper

    def forward(self, batch: Batch, *args: Any, **kwargs: Any) -> Batch:
        # Only noted here, so that `forward` takes any batch. A collector calls `map_action` before it steps.
        self._lacks_wrapper = "info" in batch and SKILL_STEPS not in batch.info
        return super().forward(batch, *args, **kwargs)

    def map_action(self, act: np.ndarray) -> np.ndarray:
        self._require_wrapper(not self._lacks_wrapper)
        return super().map_action(act)

    def map_action_inverse(self, act: np.ndarray) -> np.ndarray:
        self._require_wrapper(np.shape(act)[1:] == self.action_space.shape)
        return super().map_action_inverse(act)  # type: ignore[misc]

    def check_replay(self, batch: Batch) -> None:
        """Refuse transitions that were collected, perhaps at random, without the wrapper."""
        self._require_wrapper("env_id" not in batch.info or SKILL_STEPS in batch.info)

    def _require_wrapper(self, wrapped: bool) -> None:
        require(
            wrapped or self.low_level is None,
            f"a step of {type(self).__name__} is several steps of the environment, but these "
            "environments lack the skill wrapper: use SkillVectorEnv(envs, skills), or policy.wrap(envs)",
        )
