"""The tables of learning from a camera, and under a real robot's conditions."""

from benchmarks.results import Table, by_seed

CONDITIONS = {
    "a simulator, with its reward": ("cloning/pusht-refine", "success_last"),
    "`--robot`": ("robot/one", "success_last"),
    "a learned reward alone": ("robot/detector", "true_success"),
}
CAMERAS = {
    "`bc`, from keypoints": ("robot/keypoints", "clone_success"),
    "`refine`, from keypoints": ("robot/keypoints", "success"),
    "`bc --encoder microsoft/resnet-50`": ("robot/resnet", "success"),
    "`bc --encoder objects`": ("robot/objects", "success"),
}


def robot_tables() -> dict[str, Table]:
    def table(heading: str, runs: dict[str, tuple[str, str]]) -> Table:
        rows = [[name, by_seed(run, measure, 2)] for name, (run, measure) in runs.items()]
        return [[heading, "True success in 100 episodes: mean (seeds)"], *rows]

    return {"robot": table("Trained with", CONDITIONS), "cameras": table("Policy", CAMERAS)}
