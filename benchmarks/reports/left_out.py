"""The table of what a report's advice is worth."""

from benchmarks.reports.results import Table, by_seed, values

RUN = "report/left-out"
CLONES = {
    "the 30 demonstrations": "before",
    "those and 10 from random starts": "anywhere",
    "those and 10 from random starts in the region": "there",
    "those and 10 from the first seeds that the report lists": "listed",
}


def left_out_tables() -> dict[str, Table]:
    seeds = zip(*(values(RUN, name) for name in ("is_named", "low", "columns", "regions")), strict=True)
    named = [
        [
            str(seed),
            f"`achieved_goal[1] > {low:g}`" + ", and other bounds" * bool(columns > 1)
            if is_named
            else "another",
            f"{regions:.0f}",
        ]
        for seed, (is_named, low, columns, regions) in enumerate(seeds)
    ]
    success = [[name, by_seed(RUN, measure, 3)] for name, measure in CLONES.items()]
    return {
        "named": [["Seed", "The first region named", "Regions in all"], *named],
        "left_out": [["Cloned from", "Success at the last step: mean (seeds)"], *success],
    }
