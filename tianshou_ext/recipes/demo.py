"""The main job on the bundled maze: demonstrations in, a policy that solves a sparse-reward task out."""

import sys
from itertools import count
from pathlib import Path
from typing import Any

from tianshou_ext.data.load import load_episodes
from tianshou_ext.envs.maze_demos import save_demonstrations
from tianshou_ext.errors import require
from tianshou_ext.files import write_text
from tianshou_ext.recipes.configs import ICVFRecipe, SkillsRecipe, SkillTDMPCRecipe
from tianshou_ext.recipes.demo_picture import draw_demo
from tianshou_ext.recipes.icvf import train_icvf
from tianshou_ext.recipes.skills import train_skills
from tianshou_ext.recipes.tdmpc import train_skill_tdmpc
from tianshou_ext.runs.folder import RunFolder

MAZE = "TianshouExt/Maze-v0"
UNTIL_SOLVED: dict[str, Any] = {"steps": 300_000, "eval_every": 10_000, "stop_return": 1.0}


def run_demo(out: str | None, seed: int) -> str:
    """Run every stage with its recipe's defaults, into `out`, and return a summary."""
    folder = Path(out) if out else _first_free(Path("runs/demo"))
    data, picture = folder / "demonstrations.npz", folder / "demo.png"
    skills, icvf, policy = (RunFolder(folder / name) for name in ("skills", "icvf", "policy"))
    RunFolder(folder).require_free()
    begun = folder / f".demo-{seed}"
    for path in () if begun.exists() else (data, picture, skills.path, icvf.path, policy.path):
        require(not path.exists(), f"{folder} holds another run ({path.name}): choose a new --out")
    # Without shaping: with these skills it saves the planner no steps on average.
    task = SkillTDMPCRecipe(skills=str(skills.path), seed=seed, **UNTIL_SOLVED)

    write_text(begun, "")

    _announce(f"Writing to {folder}. If this is stopped, go on with --out {folder}")
    _announce("1/4 Recording short trips through the maze; none shows the task")
    trips = len(load_episodes(data)) if data.exists() else save_demonstrations(data, seed)
    _announce("2/4 Learning skills and their prior from the trips")
    prior = train_skills(SkillsRecipe(env=MAZE, data=str(data), seed=seed), skills)
    _announce("3/4 Learning the value map from the same trips")
    train_icvf(ICVFRecipe(env=MAZE, data=str(data), seed=seed), icvf)
    _announce("4/4 Learning the task by planning over the skills")
    result = train_skill_tdmpc(task, policy)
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
