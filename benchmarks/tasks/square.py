"""robosuite's Square with robomimic's controller and observation. It pays 1 and ends on success.

Needs `pip install --no-deps robosuite==1.5.1 termcolor opencv-python-headless`.
"""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import gymnasium as gym
import mujoco  # before robosuite, which would ask it for EGL
import numba
import numpy as np

PARTS = ("object-state", "robot0_eef_pos", "robot0_eef_quat", "robot0_gripper_qpos")
STEP_LIMIT, PHYSICS_STEPS = 400, 25
POSE_GAIN, POSTURE_GAIN = 150.0, 10.0


@numba.njit
def pose_torques(jacobian, inertia, q, velocity, position, rotation, goal_position, goal_rotation, posture):
    """Operational-space control (Khatib 1987), critically damped, as robosuite's OSC_POSE has it."""
    error = np.zeros(6)
    error[:3] = goal_position - position
    for axis in range(3):
        error[3:] += np.cross(rotation[axis::3], goal_rotation[:, axis]) / 2
    acceleration = POSE_GAIN * error - 2 * np.sqrt(POSE_GAIN) * (jacobian @ velocity)
    response = jacobian @ np.linalg.inv(inertia)
    inverse_mass = response @ jacobian.T
    force = np.linalg.solve(inverse_mass[:3, :3], acceleration[:3])
    moment = np.linalg.solve(inverse_mass[3:, 3:], acceleration[3:])
    towards_posture = inertia @ (POSTURE_GAIN * (posture - q) - 2 * np.sqrt(POSTURE_GAIN) * velocity)
    felt_at_hand = np.linalg.solve(inverse_mass, response @ towards_posture)
    return jacobian.T @ (np.concatenate((force, moment)) - felt_at_hand) + towards_posture


@contextmanager
def numpy_seeded(seed: int) -> Iterator[None]:
    """robosuite draws from NumPy's global generator, which the learner uses too."""
    state = np.random.get_state()
    np.random.seed(seed)
    try:
        yield
    finally:
        np.random.set_state(state)


class Square(gym.Env):
    """After the first physics step of an action, `pose_torques` stands in for robosuite's slower Python."""

    observation_space, action_space = gym.spaces.Box(-np.inf, np.inf, (23,)), gym.spaces.Box(-1, 1, (7,))

    def __init__(self) -> None:
        logging.disable(logging.WARNING)
        with patch.dict(os.environ), numpy_seeded(0):
            import robosuite

            controller = robosuite.load_composite_controller_config(robot="Panda")
            controller["body_parts"]["right"]["input_ref_frame"] = "world"
            unseen = dict.fromkeys(("has_renderer", "has_offscreen_renderer", "use_camera_obs"), False)
            options = {"controller_configs": controller, "ignore_done": True, "hard_reset": False, **unseen}
            self.task = robosuite.make("NutAssemblySquare", robots="Panda", control_freq=20, **options)
        logging.disable(logging.NOTSET)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        with numpy_seeded(self.np_random.integers(2**32)):
            self.task.reset()
        return self._observe(), {"success": False}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        model, data, (robot,) = self.task.sim.model._model, self.task.sim.data._data, self.task.robots
        arm = robot.part_controllers["right"]
        hand, n = self.task.sim.model.site_name2id(arm.ref_name), len(arm.initial_joint)
        jacobian, inertia = np.zeros((6, model.nv)), np.zeros((model.nv, model.nv))
        mujoco.mj_step1(model, data)
        robot.control(action.astype(float), policy_step=True)
        mujoco.mj_step2(model, data)
        state = data.qpos[:n], data.qvel[:n], data.site_xpos[hand], data.site_xmat[hand]
        goal, torques, bias = (
            (arm.goal_pos, arm.goal_ori, arm.initial_joint),
            data.ctrl[:n],
            data.qfrc_bias[:n],
        )
        for _ in range(PHYSICS_STEPS - 1):
            mujoco.mj_step1(model, data)
            mujoco.mj_jacSite(model, data, jacobian[:3], jacobian[3:], hand)
            mujoco.mj_fullM(model, inertia, data.qM)
            torques[:] = bias + pose_torques(jacobian[:, :n].copy(), inertia[:n, :n].copy(), *state, *goal)
            mujoco.mj_step2(model, data)
        obs, success = self._observe(), bool(self.task._check_success())
        return obs, float(success), success, False, {"success": success}

    def _observe(self) -> np.ndarray:
        """The poses relative to the gripper are made from earlier readings, so all are read twice."""
        self.task.sim.forward()
        self.task._update_observables(force=True)
        readings = self.task._get_observations(force_update=True)
        return np.concatenate([readings[name] for name in PARTS], dtype=np.float32)


def make() -> gym.Env:
    return gym.wrappers.TimeLimit(Square(), STEP_LIMIT)
