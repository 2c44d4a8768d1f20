"""Episodes as films."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from tianshou_ext.core.policy import Learner
from tianshou_ext.data.episodes.matching import declared_rates
from tianshou_ext.envs.make import limited
from tianshou_ext.errors import InputError, import_extra, require
from tianshou_ext.nn.seeding import all_seeded
from tianshou_ext.runs.agent import Agent
from tianshou_ext.storage.files import replacing


def film(policy: Learner, make_env: Callable[..., gym.Env], path: Path, seed: int) -> None:
    suffix = path.suffix.lower()
    require(suffix in (".mp4", ".gif"), f"a video must be .mp4 or .gif, not {path}")
    require_encoder(suffix)
    env = limited(policy.checked(rendering(make_env)))
    with closing(env), all_seeded(seed, policy.n_updates.device):
        policy.check_env(env)
        video = encode(_frames(Agent(policy), env, seed), suffix, frame_rate(env))
    with replacing(path) as file:
        file.write(video)


def require_encoder(suffix: str) -> Any:
    if suffix == ".mp4":
        import_extra("imageio_ffmpeg", "video")
    return import_extra("imageio.v2", "video")


def encode(frames: Iterable[np.ndarray], suffix: str, fps: float, **options: Any) -> bytes:
    """The contents of an .mp4 or .gif file. `options` are for imageio's writer."""
    imageio, frames = require_encoder(suffix), iter(frames)
    options |= (
        {"duration": 1000 / fps, "loop": 0} if suffix == ".gif" else {"fps": fps, "macro_block_size": 2}
    )
    first = next(frames)
    with tempfile.TemporaryDirectory() as folder:
        with imageio.get_writer(draft := Path(folder, f"draft{suffix}"), **options) as writer:
            for frame in chain([first], frames):
                writer.append_data(frame)
        return draft.read_bytes()


def rendering(make_env: Callable[..., gym.Env]) -> gym.Env:
    try:
        return make_env(render_mode="rgb_array")
    except InputError as error:
        raise InputError(
            f"a video needs an environment that takes render_mode='rgb_array': {error}"
        ) from None


def frame_rate(env: gym.Env) -> float:
    return (declared_rates(env) or [30.0])[0]


def _frames(agent: Agent, env: gym.Env, seed: int) -> Iterator[np.ndarray]:
    (obs, info), done = env.reset(seed=seed), False
    yield render(env)
    while not done:
        obs, _, terminated, truncated, info = env.step(agent.act(obs, info=info))
        done = terminated or truncated
        yield render(env)


def render(env: gym.Env) -> np.ndarray:
    try:
        frame: Any = env.render()
    except Exception as error:  # each simulator has its own, for a missing display or library
        hint = "without a display, MuJoCo needs MUJOCO_GL=egl or osmesa"
        raise InputError(f"the environment cannot render ({hint}): {error!r}") from None
    require(np.ndim(frame) == 3, "the environment's render gives no image")
    return frame
