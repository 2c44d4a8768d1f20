"""The demonstrations of `tianshou-ext demo --task arm`, for the baselines."""

import argparse
from pathlib import Path

from tianshou_ext.envs.fetch_demos import demonstrate

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="the folder for data.npz")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    demonstrate(args.seed).save(args.out / "data.npz")
