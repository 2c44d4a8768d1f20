"""The main job on the bundled maze: demonstrations in, a policy that solves a sparse-reward task out."""

import sys
from itertools import count
from pathlib import Path

import numpy as np

from tianshou_ext.envs.maze import Maze
from tianshou_ext.envs.maze_demos import maze_demonstrations
from tianshou_ext.errors import require
from tianshou_ext.recipes.configs import SkillSACRecipe, SkillsRecipe
from tianshou_ext.recipes.demo_picture import draw_demo
from tianshou_ext.recipes.skills import train_skill_sac, train_skills
from tianshou_ext.runs.folder import RunFolder

MAZE = "TianshouExt/Maze-v0"
DEMONSTRATED_STEPS = 150_000


def run_demo(out: str | None, seed: int) -> str:
    """Run every stage with its recipe's defaults, into `out`, and return a summary."""
    folder = Path(out) if out else _first_free(Path("runs/demo"))
    data, picture = folder / "demonstrations.npz", folder / "demo.png"
    skills, policy = RunFolder(folder / "skills"), RunFolder(folder / "policy")
    RunFolder(folder).require_free()
    for path in (data, picture, skills.path, policy.path):
        require(not path.exists(), f"{folder} holds another run ({path.name}): choose a new --out")
    skills_recipe = SkillsRecipe(env=MAZE, data=str(data), seed=seed)
    Maze().close()  # fails here, before anything is written, without the robotics extra

    _announce("1/3 Recording short trips through the maze; none shows the task")
    folder.mkdir(parents=True, exist_ok=True)
    trips = maze_demonstrations(DEMONSTRATED_STEPS, seed)
    np.savez(data, obs=trips["obs"], act=trips["act"], lengths=trips["lengths"])
    _announce("2/3 Learning skills and their prior from the trips")
    prior = train_skills(skills_recipe, skills)
    _announce("3/3 Learning the task from its one reward, at the goal")
    result = train_skill_sac(SkillSACRecipe(skills=str(skills.path), seed=seed), policy)
    draw_demo(skills, policy, picture, seed)
    return (
        f"\nFrom {len(trips['lengths']):,} demonstrations and {result['env_steps']:,} environment steps, "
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
