"""The table of `refine` under a real robot's conditions, from the CSV files in docs/results."""

from benchmarks.results import Table, by_seed

CONDITIONS = {
    "a simulator, with its reward": ("cloning/pusht-refine", "success_last"),
    "`--robot`": ("robot/one", "success_last"),
    "a learned reward alone": ("robot/detector", "true_success"),
}


def robot_table() -> Table:
    rows = [[name, by_seed(run, measure, 2)] for name, (run, measure) in CONDITIONS.items()]
    return [["Trained with", "True success in 100 episodes: mean (seeds)"], *rows]
