"""Record the demo's maze demonstrations."""

import argparse
from pathlib import Path

from tianshou_ext.envs.maze_demos import save_demonstrations

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    save_demonstrations(args.out / "data.npz", args.seed)
