"""`tianshou-ext demo`: from demonstrations that it makes itself to a policy for a sparse-reward task."""

import sys
from itertools import count
from pathlib import Path
from typing import Any

from tianshou_ext.api import train
from tianshou_ext.commands.demo_picture import draw_arm_demo, draw_demo
from tianshou_ext.core.summary import describe_rate
from tianshou_ext.data.load import load_episodes
from tianshou_ext.envs import fetch_demos
from tianshou_ext.envs.maze_demos import save_demonstrations
from tianshou_ext.errors import require
from tianshou_ext.runs.folder import RunFolder
from tianshou_ext.storage.files import write_text

MAZE = "TianshouExt/Maze-v0"
DATA, PICTURE = "demonstrations.npz", "demo.png"
# Each stage's options, beside its recipe's defaults. The arm's are cut to about two minutes.
OPTIONS: dict[str, dict[str, Any]] = {
    "skills": {},
    "icvf": {},
    "skill-tdmpc": {"steps": 300_000, "eval_every": 10_000, "stop_return": 1.0},
    "refine": {"steps": 10_000, "final_episodes": 50, "pretrain": {"steps": 3_000}},
}


def run_demo(out: str | None, seed: int, task: str = "maze") -> str:
    """Run every stage into `out`, and return a summary."""
    folder = Path(out).expanduser() if out else _first_free(Path("runs/demo"))
    RunFolder(folder).require_free()
    begun = folder / (f".demo-{seed}" if task == "maze" else f".demo-{task}-{seed}")
    for name in () if begun.exists() else (DATA, PICTURE, "skills", "icvf", "policy"):
        require(not (folder / name).exists(), f"{folder} holds another run ({name}): choose a new --out")
    require(0 <= seed < 2**32, f"seed must be between 0 and 2**32 - 1, not {seed}")
    write_text(begun, "")

    _announce(f"Writing to {folder}. If this is stopped, go on with --out {folder}")
    lines = _maze(folder, seed) if task == "maze" else _arm(folder, seed)
    return "\n".join(["", *lines, f"Picture: {folder / PICTURE}", f"Policy:  {folder / 'policy'}"])


def _maze(folder: Path, seed: int) -> list[str]:
    data = folder / DATA
    skills, icvf, policy = (RunFolder(folder / name) for name in ("skills", "icvf", "policy"))
    _announce("1/4 Recording short trips through the maze; none shows the task")
    trips = len(load_episodes(data)) if data.exists() else save_demonstrations(data, seed)
    _announce("2/4 Learning skills and their prior from the trips")
    prior = train("skills", env=MAZE, data=data, out=skills.path, seed=seed, **OPTIONS["skills"])
    _announce("3/4 Learning the value map from the same trips")
    train("icvf", env=MAZE, data=data, out=icvf.path, seed=seed, **OPTIONS["icvf"])
    _announce("4/4 Learning the task by planning over the skills, guided by that map")
    inputs: dict[str, Any] = {"skills": skills.path, "icvf": icvf.path, "data": data, "replay_data": False}
    result = train("skill-tdmpc", **inputs, out=policy.path, seed=seed, **OPTIONS["skill-tdmpc"])
    draw_demo(data, skills, icvf, policy, folder / PICTURE, seed)
    return [
        f"From {trips:,} demonstrations and {result['env_steps']:,} environment steps, "
        f"success in {result['episodes']} episodes:",
        f"  skill prior alone  {describe_rate(prior)}",
        f"  trained policy     {describe_rate(result)}",
    ]


def _arm(folder: Path, seed: int) -> list[str]:
    data, policy, env = folder / DATA, RunFolder(folder / "policy"), fetch_demos.fetch_id()
    _announce("1/2 Recording a scripted arm that picks up a block and carries it to a goal")
    if not data.exists():
        fetch_demos.demonstrate(seed).save(data)
    _announce("2/2 Cloning the recordings, and refining the clone")
    result = train("refine", env=env, data=data, out=policy.path, seed=seed, **OPTIONS["refine"])
    draw_arm_demo(env, policy, folder / PICTURE, seed)
    return result.summary


def _first_free(path: Path) -> Path:
    numbered = (path.with_name(f"{path.name}-{n}") if n > 1 else path for n in count(1))
    return next(candidate for candidate in numbered if not candidate.exists())


def _announce(stage: str) -> None:
    print(stage, file=sys.stderr)
