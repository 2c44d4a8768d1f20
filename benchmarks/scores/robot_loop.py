"""The loop on gym-hil's pick-cube, by the commands that docs/robot.md gives for it."""

import argparse
import json
import os
import re
import shlex
import sys
from pathlib import Path

from tianshou_ext import cli, evaluate, load_episodes
from tianshou_ext.commands.record import FIRST_SEED
from tianshou_ext.runs.config import RunConfig
from tianshou_ext.storage.files import write_text

PAGE, FOLDER, ENV = Path("docs/robot.md"), "runs/cube", "examples/pick_cube.py:make"


def commands() -> list[list[str]]:
    lines = re.findall(rf"^tianshou-ext (.* --out {FOLDER}/\w+)$", PAGE.read_text("utf-8"), re.M)
    return list(map(shlex.split, lines))


def run(out: Path, seed: int) -> dict[str, float]:
    """The steps are all that came before the final evaluation. The first clone is scored on its starts."""
    config, recorded = RunConfig(seed=seed), 0
    for words in commands():
        words = [word.replace(FOLDER, str(out)) for word in words]
        if words[0] == "record":  # a run that was cut off goes on with the episodes that it lacks
            first = FIRST_SEED + config.train_seed
            kept = len(load_episodes(out / "demos")) if (out / "demos/data").exists() else 0
            recorded += int(words[words.index("--episodes") + 1])
            if kept >= recorded:
                continue
            words += ["--seed", str(first + kept), "--episodes", str(recorded - kept)]
        elif Path(words[-1], "result.json").exists():  # its data may have grown since
            continue
        else:
            words += ["--seed", str(seed), "--progress", "false"]
        if status := cli.main(words):
            sys.exit(status)
    data, result = load_episodes(out / "demos"), json.loads((out / "refined/result.json").read_text())
    clone = evaluate(out / "clone", env=ENV, episodes=result["episodes"], seed=config.final_seed)
    return {
        "success": result["success"],
        "clone_success": clone["success"],
        "is_refined": float(result["incumbent_updates"] > 0),
        "env_steps": data.n_transitions + result["env_steps"],
        "rescued": sum(one.takeover is not None for one in data),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    os.environ["MUJOCO_GL"] = "egl"  # gym-hil makes a renderer, even if nothing is drawn
    write_text(args.out / "result.json", json.dumps(run(args.out, args.seed)))
