"""The main job on the bundled maze: demonstrations in, a policy that solves a sparse-reward task out."""

import sys
from itertools import count
from pathlib import Path
from typing import Any

from tianshou_ext.api import train
from tianshou_ext.commands.demo_picture import draw_demo
from tianshou_ext.data.load import load_episodes
from tianshou_ext.envs.maze_demos import save_demonstrations
from tianshou_ext.errors import require
from tianshou_ext.files import write_text
from tianshou_ext.runs.folder import RunFolder

MAZE = "TianshouExt/Maze-v0"
# Each stage's options, beside its recipe's defaults.
OPTIONS: dict[str, dict[str, Any]] = {
    "skills": {},
    "icvf": {},
    "skill-tdmpc": {"steps": 300_000, "eval_every": 10_000, "stop_return": 1.0},
}


def run_demo(out: str | None, seed: int) -> str:
    """Run every stage with its recipe's defaults, into `out`, and return a summary."""
    folder = Path(out).expanduser() if out else _first_free(Path("runs/demo"))
    data, picture = folder / "demonstrations.npz", folder / "demo.png"
    skills, icvf, policy = (RunFolder(folder / name) for name in ("skills", "icvf", "policy"))
    RunFolder(folder).require_free()
    begun = folder / f".demo-{seed}"
    for path in () if begun.exists() else (data, picture, skills.path, icvf.path, policy.path):
        require(not path.exists(), f"{folder} holds another run ({path.name}): choose a new --out")
    require(0 <= seed < 2**32, f"seed must be between 0 and 2**32 - 1, not {seed}")
    write_text(begun, "")

    _announce(f"Writing to {folder}. If this is stopped, go on with --out {folder}")
    _announce("1/4 Recording short trips through the maze; none shows the task")
    trips = len(load_episodes(data)) if data.exists() else save_demonstrations(data, seed)
    _announce("2/4 Learning skills and their prior from the trips")
    prior = train("skills", env=MAZE, data=data, out=skills.path, seed=seed, **OPTIONS["skills"])
    _announce("3/4 Learning the value map from the same trips")
    train("icvf", env=MAZE, data=data, out=icvf.path, seed=seed, **OPTIONS["icvf"])
    _announce("4/4 Learning the task by planning over the skills")
    result = train("skill-tdmpc", skills=skills.path, out=policy.path, seed=seed, **OPTIONS["skill-tdmpc"])
    draw_demo(data, skills, icvf, policy, picture, seed)
    return (
        f"\nFrom {trips:,} demonstrations and {result['env_steps']:,} environment steps, "
        f"success in {result['episodes']} episodes:\n"
        f"  skill prior alone  {prior['success']:.2f}\n"
        f"  trained policy     {result['success']:.2f}\n"
        f"Picture: {picture}\n"
        f"Policy:  {policy.path}"
    )


def _first_free(path: Path) -> Path:
    numbered = (path.with_name(f"{path.name}-{n}") if n > 1 else path for n in count(1))
    return next(candidate for candidate in numbered if not candidate.exists())


def _announce(stage: str) -> None:
    print(stage, file=sys.stderr)
