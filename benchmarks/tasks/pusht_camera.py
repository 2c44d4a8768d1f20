"""Push-T from its camera: the environment, and the recorded states rendered as a LeRobot folder of videos."""

import argparse
import json
from pathlib import Path

import gymnasium as gym
import numpy as np

from examples import pusht
from tests.data.videos import FPS, PER_FILE, TEMPLATES, video_path, write_table, write_video
from tianshou_ext import load_episodes

CAMERA = "observation.images.pixels"


def make() -> gym.Env:
    return pusht.make(obs_type="pixels_agent_pos")


def rendered(env: gym.Env, states: np.ndarray) -> list[np.ndarray]:
    """A state is the pusher's position, and the block's position and angle."""
    scene, frames = env.unwrapped, []
    for state in states.tolist():
        scene.agent.position, scene.block.angle = state[:2], state[4]
        scene.block.position = state[2:4]  # after the angle, which moves it
        for body in (scene.agent, scene.block):
            scene.space.reindex_shapes_for_body(body)
        frames.append(scene.get_obs()["pixels"])
    return frames


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    (env := make()).reset(seed=args.seed)
    for number, episode in enumerate(load_episodes(args.data)):
        steps = np.arange(episode.n_steps)
        states = np.asarray(episode.obs)[steps]
        write_video(video_path(args.out, 2, CAMERA, number), rendered(env, states))
        columns = {
            "observation.state": states[:, :2].tolist(),
            "action": np.asarray(episode.act).tolist(),
            "next.reward": np.asarray(episode.rew),
            "next.success": np.asarray(episode.rew) > 0,
            "timestamp": (steps / FPS).astype(np.float32),
            "frame_index": steps,
            "episode_index": np.full(len(steps), number),
        }
        write_table(args.out / f"data/chunk-000/episode_{number:06}.parquet", columns)
    info = {"codebase_version": "v2.0", "fps": FPS, "chunks_size": PER_FILE, "video_path": TEMPLATES[2]}
    features = {CAMERA: {"dtype": "video", "shape": list(env.observation_space["pixels"].shape)}}
    (args.out / "meta").mkdir()
    (args.out / "meta/info.json").write_text(json.dumps(info | {"features": features}))


if __name__ == "__main__":
    main()
