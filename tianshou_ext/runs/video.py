"""One episode as a film."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from tianshou_ext.core.policy import Learner
from tianshou_ext.envs.make import limited
from tianshou_ext.errors import InputError, import_extra, require
from tianshou_ext.nn.seeding import seeded
from tianshou_ext.runs.agent import Agent
from tianshou_ext.storage.files import replacing


def film(policy: Learner, make_env: Callable[..., gym.Env], path: Path, seed: int) -> None:
    suffix = path.suffix.lower()
    require(suffix in (".mp4", ".gif"), f"a video must be .mp4 or .gif, not {path}")
    imageio = import_extra("imageio.v2", "video")
    if suffix == ".mp4":
        import_extra("imageio_ffmpeg", "video")
    try:
        env = limited(policy.checked(make_env(render_mode="rgb_array")))
    except InputError as error:
        raise InputError(
            f"a video needs an environment that takes render_mode='rgb_array': {error}"
        ) from None
    with closing(env), tempfile.TemporaryDirectory() as folder, seeded(seed, policy.n_updates.device):
        policy.check_env(env)
        fps, draft = env.metadata.get("render_fps", 30), Path(folder, f"draft{suffix}")
        options = (
            {"duration": 1000 / fps, "loop": 0} if suffix == ".gif" else {"fps": fps, "macro_block_size": 2}
        )
        frames = _frames(Agent(policy), env, seed)
        first = next(frames)
        with imageio.get_writer(draft, **options) as writer:
            writer.append_data(first)
            for frame in frames:
                writer.append_data(frame)
        with replacing(path) as file:
            file.write(draft.read_bytes())


def _frames(agent: Agent, env: gym.Env, seed: int) -> Iterator[np.ndarray]:
    (obs, info), done = env.reset(seed=seed), False
    yield _frame(env)
    while not done:
        obs, _, terminated, truncated, info = env.step(agent.act(obs, info=info))
        done = terminated or truncated
        yield _frame(env)


def _frame(env: gym.Env) -> np.ndarray:
    try:
        frame: Any = env.render()
    except Exception as error:  # each simulator has its own, for a missing display or library
        hint = "without a display, MuJoCo needs MUJOCO_GL=egl or osmesa"
        raise InputError(f"the environment cannot render ({hint}): {error!r}") from None
    require(np.ndim(frame) == 3, "the environment's render gives no image")
    return frame
