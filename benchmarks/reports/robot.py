"""The tables of learning from a camera, and under a real robot's conditions."""

from benchmarks.reports.results import Table, by_seed, cells, values

CONDITIONS = {
    "a simulator, with its reward": ("cloning/pusht-refine", "success_last"),
    "`--robot`": ("robot/one", "success_last"),
    "a learned reward alone": ("robot/detector", "true_success_last"),
}
CAMERAS = {
    "`bc`, from keypoints": ("robot/keypoints-bc", "success"),
    "`refine`, from keypoints": ("robot/keypoints", "success"),
    "`bc --encoder objects`": ("robot/objects", "success"),
}
PROBES = {"the clone's 16 keypoints": "robot/probe-keypoints", "ResNet-50": "robot/probe-resnet"}


def robot_tables() -> dict[str, Table]:
    def table(heading: str, runs: dict[str, tuple[str, str]]) -> Table:
        rows = [
            [name, f"{max(values(run, 'env_steps'), default=0):,.0f}", by_seed(run, measure, 2)]
            for name, (run, measure) in runs.items()
            if len(values(run, measure))
        ]
        return [[heading, "Steps", "True success at the last step, in 100 episodes"], *rows]

    probes = [[name, *cells(run, "position_error angle_error", 1)] for name, run in PROBES.items()]
    loop = ["Success of the first clone", "Episodes rescued, of 10", "Steps in all", "Success at the end"]
    digits = {"clone_success": 2, "rescued": 0, "env_steps": 0, "success": 2}
    return {
        "loop": [loop, [by_seed("loop/pick-cube", *pair) for pair in digits.items()]],
        "robot": table("Trained with", CONDITIONS),
        "cameras": table("Policy", CAMERAS),
        "probe": [["Features", "Median error in position", "in angle (degrees)"], *probes],
    }
