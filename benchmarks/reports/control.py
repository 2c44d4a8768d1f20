"""The table of TD-MPC on DeepMind Control."""

from benchmarks.reports.results import Table, by_seed, values

# The name, the steps and the action repeat; then what was published for TD-MPC, TD-MPC2 and the best method.
TASKS = {
    "walker-walk": ("walker-walk", "100,000", "2", "964", "962", "964, TD-MPC"),
    "walker-run": ("walker-run", "100,000", "2", "745", "723", "745, TD-MPC"),
    "cheetah-run": ("cheetah-run", "100,000", "2", "532", "519", "722, XQC"),
    "quadruped-walk": ("quadruped-walk", "100,000", "2", "764", "487", "810, BRO"),
    "cartpole": ("cartpole-swingup", "60,000", "8", "825", "", ""),
    "cup": ("cup-catch", "60,000", "4", "955", "", ""),
    "pendulum": ("Pendulum-v1", "10,000", "1", "", "", ""),
}


def control_table() -> Table:
    def ours(run: str) -> list[str]:
        return [by_seed(run, "return", 0), f"{values(run, 'cpu_minutes').mean():.1f}"]

    return [
        [
            "Task",
            "Steps",
            "Action repeat",
            "Return: mean (seeds)",
            "CPU minutes",
            "TD-MPC",
            "TD-MPC2",
            "Best",
        ],
        *([*row[:3], *ours(f"control/{task}"), *row[3:]] for task, row in TASKS.items()),
    ]
