"""Two tasks for an arm that is driven by torques, in MuJoCo: inserting a peg, and pushing a puck."""

from importlib.resources import files
from typing import Any

import gymnasium as gym
import numpy as np

from tianshou_ext.envs.subtasks_keys import REWARD_KEY
from tianshou_ext.errors import import_extra, require

IMAGE_SIZE = 320


class _Arm(gym.Env):
    """A model of `models/`, which starts at its keyframe. Actions are shares of the motors' top torques."""

    def __init__(self, model: str, render_mode: str | None) -> None:
        require(render_mode in (None, "rgb_array"), f"render_mode must be 'rgb_array', not {render_mode!r}")
        self._mujoco = import_extra("mujoco", "robotics")
        xml = (files(__package__) / "models" / model).read_text(encoding="utf-8")
        self.model = self._mujoco.MjModel.from_xml_string(xml)
        self.data = self._mujoco.MjData(self.model)
        self._substeps = round(1 / (self.metadata["render_fps"] * self.model.opt.timestep))
        self.render_mode = render_mode
        self._renderer: Any = None
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, self._observe().shape)
        self.action_space = gym.spaces.Box(-1.0, 1.0, (self.model.nu,))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self._mujoco.mj_resetDataKeyframe(self.model, self.data, 0)
        self._arrange()
        return self._observe(), {}

    def render(self) -> Any:
        self._renderer = self._renderer or self._mujoco.Renderer(self.model, IMAGE_SIZE, IMAGE_SIZE)
        self._renderer.update_scene(self.data, "view")
        return self._renderer.render()

    def close(self) -> None:
        if self._renderer:
            self._renderer.close()
            self._renderer = None

    def _move(self, action: np.ndarray) -> np.ndarray:
        self.data.ctrl = np.clip(action, -1, 1)
        self._mujoco.mj_step(self.model, self.data, self._substeps)
        return self._observe()

    def _observe(self) -> np.ndarray:
        self._mujoco.mj_forward(self.model, self.data)  # a step leaves the sensors one substep behind
        return np.concatenate([self.data.qpos, self.data.qvel, self._sensed()], dtype=np.float32)

    def _sensed(self) -> np.ndarray:
        return self.data.sensordata

    def _arrange(self) -> None:
        raise NotImplementedError


class PegInsertion(_Arm):
    """A seven-joint arm must put a peg in a hole, as in Montgomery and Levine (2016).

    The hole is at a corner of a square of 20 cm, or with `between` anywhere in it. The observation is the
    joints' angles and velocities, the gaps d from the peg's two ends to their targets, and the ends'
    velocities. A step pays −½·Σ w·d² − √(10⁻⁴ + Σ (w·d)²) − 0.01·‖action‖², for the gaps before the move. It
    succeeds if it leaves the tip within 2 cm of the bottom's centre.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}  # noqa: RUF012
    GAPS, WEIGHTS = slice(14, 20), (2.0, 2.0, 1.0) * 2  # height matters less, until the peg is over the hole

    def __init__(self, between: bool = False, render_mode: str | None = None) -> None:
        super().__init__("peg_insertion.xml", render_mode)
        self.between = between

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        gaps = self.data.sensordata[:6]
        weighted = gaps * self.WEIGHTS
        cost = 0.5 * weighted @ gaps + np.sqrt(1e-4 + weighted @ weighted)
        obs, torque = self._move(action), self.data.ctrl
        success = bool(np.linalg.norm(self.data.sensordata[:3]) < 0.02)
        return obs, -float(cost + 0.01 * torque @ torque), False, False, {"success": success}

    def _arrange(self) -> None:
        place = self.np_random.uniform(-1, 1, 2)
        self.data.mocap_pos[0, :2] += 0.1 * (place if self.between else np.sign(place))


class Pusher(_Arm):
    """A planar arm must push a puck to a goal. The sub-tasks are the puck's x and y (Esteban et al., 2019).

    The observation is the positions and then the velocities of the three joints and of the puck, the gap from
    the puck to the hand, and that from the goal to the puck. A task pays −3·D − the hand's distance to the
    puck − 0.01·‖action‖² after the move, where D is the puck's distance to the goal: in the plane, or along
    the sub-task's axis. A step succeeds if it leaves the puck within 5 cm of the goal.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, render_mode: str | None = None) -> None:
        super().__init__("pusher.xml", render_mode)

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        obs, torque = self._move(action), self.data.ctrl
        hand, puck = obs[-4:-2], obs[-2:]
        distances = np.array([*abs(puck), np.hypot(*puck)])
        rewards = -3 * distances - float(np.hypot(*hand) + 0.01 * torque @ torque)
        info = {REWARD_KEY: rewards[:2], "success": bool(distances[2] < 0.05)}
        return obs, float(rewards[2]), False, False, info

    def _sensed(self) -> np.ndarray:
        return self.data.sensordata[[0, 1, 3, 4]]  # nothing leaves the plane

    def _arrange(self) -> None:
        self.data.qpos += self.np_random.uniform(-1, 1, 5) * (0.1, 0.1, 0.1, 0.05, 0.05)
        self.data.mocap_pos[0, :2] = self.np_random.uniform((0.6, 0.15), (0.7, 0.25))
