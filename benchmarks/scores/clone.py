"""The clone that a run of `refine` began with, on the starts of that run's final evaluation."""

import argparse
import json
from pathlib import Path

from tianshou_ext import evaluate
from tianshou_ext.runs.config import RunConfig
from tianshou_ext.runs.folder import RunFolder
from tianshou_ext.storage.files import write_text

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    env, _ = RunFolder(args.run).environment()
    result = evaluate(args.run / "bc", env=env, episodes=100, seed=RunConfig(seed=args.seed).final_seed)
    write_text(args.out / "result.json", json.dumps(dict(result)))
