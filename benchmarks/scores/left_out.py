"""Whether the report finds the starts that demonstrations left out, and whether demonstrating there pays.

Fetch's block starts anywhere from y = 0.6 to 0.9, and the demonstrations have it only on the lower half.
"""

import argparse
import json
from functools import partial
from pathlib import Path

import numpy as np

from tianshou_ext import Episodes, evaluate, train
from tianshou_ext.envs.fetch_demos import demonstrate, fetch_id
from tianshou_ext.runs.config import RunConfig
from tianshou_ext.storage.files import write_text

BLOCK_Y, MIDDLE = "achieved_goal[1]", 0.75
MORE, EPISODES = 10, 200


def is_in(bounds: dict[str, list[float | None]], obs: dict[str, np.ndarray]) -> bool:
    """For the bounds of a report's region."""
    columns = {f"{key}[{i}]": x for key, part in obs.items() for i, x in enumerate(part)}
    return all(
        (low is None or low < columns[name]) and (high is None or columns[name] < high)
        for name, (low, high) in bounds.items()
    )


def measure(out: Path, seed: int) -> dict[str, float]:
    def cloned(name: str, data: Episodes) -> float:
        if not (file := out / f"{name}.npz").exists():
            data.save(file)
        options = {"final_episodes": EPISODES, "seed": seed, "progress": False}
        return train("bc", env=fetch_id(), data=file, out=out / name, **options)["success_last"]

    first = demonstrate(seed, where=partial(is_in, {BLOCK_Y: [None, MIDDLE]}))
    found = {"before": cloned("before", first)}
    (out / "report/index.html").unlink(missing_ok=True)
    # Its starts are not among those that the clones are scored on.
    report = evaluate(out / "before", report=out / "report", seed=RunConfig(seed=seed).eval_seed)["report"]
    print(*report["findings"], sep="\n")
    region = report["regions"][0] if report["regions"] else {"bounds": {}, "failed_seeds": []}
    bounds = region["bounds"]
    low, high = bounds.get(BLOCK_Y, (None, None))
    found |= {"regions": len(report["regions"]), "columns": len(bounds), "low": low or np.nan}
    found["is_named"] = low is not None and high is None
    more = partial(demonstrate, 1000 + seed, MORE)
    found["there"] = cloned("there", first + more(where=partial(is_in, bounds)))
    found["listed"] = cloned("listed", first + more(partial(is_in, bounds), region["failed_seeds"]))
    return found | {"anywhere": cloned("anywhere", first + more())}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    write_text(args.out / "result.json", json.dumps(measure(args.out, args.seed)))
