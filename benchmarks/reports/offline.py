"""The tables of refining with no environment."""

from benchmarks.reports.results import Table, by_seed, values

MIXED = {
    "pendulum": ("Pendulum, a fifth expert (return)", 0),
    "maze": ("Maze, trips of which none does the task (success)", 2),
    "mixed": ("Kitchen mixed, 168 by people (tasks of 4)", 2),
}
HUMAN = {
    "pusht": ("Push-T, 206", "success_last", 2),
    "square": ("Square, 200", "success_last", 2),
    "door": ("Adroit door, 25", "success_last", 2),
    "relocate": ("Adroit relocate, 24", "success_last", 2),
    "kitchen": ("Kitchen, 19 (tasks of 4)", "return", 2),
    "car": ("MountainCar, 59 (steps to the flag)", "steps", 1),
}


def offline_tables() -> dict[str, Table]:
    def beside_clone(task: str, measure: str, digits: int) -> list[str]:
        return [by_seed(f"offline/{task}", prefix + measure, digits) for prefix in ("clone_", "")]

    mixed = [
        [
            name,
            *beside_clone(task, "return", digits),
            by_seed(f"offline/{task}-iql", "return", digits),
            f"{values(f'offline/{task}', 'cpu_seconds').mean():.0f}",
        ]
        for task, (name, digits) in MIXED.items()
        if len(values(f"offline/{task}", "return"))
    ]
    human = [[name, *beside_clone(task, *shown)] for task, (name, *shown) in HUMAN.items()]
    return {
        "offline": [["Logs", "`bc`", "`refine`, offline", "d3rlpy's IQL", "CPU seconds"], *mixed],
        "offline_human": [
            ["Demonstrations by people", "`bc`, and the default", "`--policy.samples 12`"],
            *human,
        ],
    }
