"""The tables of one policy for several tasks."""

import numpy as np

from benchmarks.learning_runs import ALIKE, ARMS
from benchmarks.reports.results import Table, by_seed, cells, values, with_seeds

RUN = "tasks/arms"


def task_tables() -> dict[str, Table]:
    rows = [[task, *cells(RUN, f"one_{task} each_{task}", 2)] for task in ARMS]
    means = [np.mean([values(RUN, f"{kind}_{task}") for task in ARMS], 0) for kind in ("one", "each")]
    told = [
        [
            "the three above",
            scene,
            by_seed(RUN, f"one_{scene}", 2),
            other,
            by_seed(RUN, f"one_{scene}_told_{other}", 2),
        ]
        for scene, other in (ARMS[:2], ARMS[1::-1])
    ]
    for scene, other in (ALIKE, ALIKE[::-1]):
        own, crossed = (by_seed(RUN, f"alike_{scene}_told_{task}", 2) for task in (scene, other))
        told.append([" and ".join(ALIKE), scene, own, other, crossed])
    return {
        "tasks": [
            ["Task", "One policy", "A policy for each"],
            *rows,
            ["mean", *(with_seeds(x, 2) for x in means)],
        ],
        "told": [
            ["Clone of", "Scored as", "Success when told that", "Other task", "Success when told the other"],
            *told,
        ],
    }
