"""The tables of discovering objects, and of learning with them."""

from benchmarks.reports.results import Table, by_seed, cells, values, with_seeds

PPO_METHODS = {"OCARL, preset hunter": "ocarl", "RRL": "rrl", "SMORL": "smorl", "plain PPO": "ppo"}
SAME_BONUS = {
    "RRL with that preset's entropy bonus": "rrl-bonus",
    "SMORL with it": "smorl-bonus",
    "plain PPO with it": "ppo-bonus",
}
CRAFTER_PLAYERS = {
    "OCARL": "ocarl-small-bonus",
    "OCARL, preset hunter": "ocarl",
    "plain PPO": "ppo",
    "random actions": "random",
}


def hunter_scores(recipe: str, task: str, measure: str) -> str:
    random, scripted = (values("hunter/yardsticks", f"{player}_{task}") for player in ("random", "scripted"))
    returns = values(f"hunter/{recipe}", measure)
    return with_seeds((returns - random) / (scripted - random), 2)


def object_tables() -> dict[str, Table]:
    scenes = {"Hunter": "hunter", "Hunter, noise of 0.1": "noisy", "BabyAI GoToRedBall": "minigrid"}
    return {
        "discovery": [["Scene", "F1", "Adjusted Rand index", "Categories found", "True", "Seconds"]]
        + [
            [
                name,
                *cells(f"discovery/{scene}", "f1 ari", 2),
                *cells(f"discovery/{scene}", "categories true_categories discovery_seconds", 0),
            ]
            for name, scene in scenes.items()
        ],
        "lights": [["Detector", "Frames", "F1", "Adjusted Rand index"]]
        + [
            [name, frames, *cells(f"discovery/{run}", f"{when}f1 {when}ari", 2)]
            for name, run in {"lit sprites, the default": "crafter", "plain sprites": "crafter-plain"}.items()
            for frames, when in {"all": "", "day": "day_", "night": "night_", "sleep": "sleep_"}.items()
        ],
        "free_discovery": [
            [
                "Scene",
                "F1",
                "Adjusted Rand index",
                "Frames wholly right",
                "Categories found",
                "True",
                "Seconds",
            ],
            *[
                [
                    name,
                    *cells(f"discovery/{scene}", "f1 ari exact", 2),
                    *cells(f"discovery/{scene}", "categories true_categories discovery_seconds", 0),
                ]
                for name, scene in {"Push-T": "pusht", "the free errand": "errand"}.items()
            ],
        ],
        "hunter": [["Policy", "Score, training task", "Score, mixed worlds", "Mixed worlds cleared"]]
        + [
            [
                name,
                hunter_scores(recipe, "train", "return"),
                hunter_scores(recipe, "mixed", "transfer_return"),
                by_seed(f"hunter/{recipe}", "transfer_success", 2),
            ]
            for name, recipe in (PPO_METHODS | SAME_BONUS).items()
        ]
        + [
            [
                "OCARL's same networks with `familiar_scenes` off",
                "",
                hunter_scores("ocarl", "mixed", "whole_return"),
                by_seed("hunter/ocarl", "whole_success", 2),
            ]
        ],
        "yardsticks": [["Player", "Return, training task", "Return, mixed worlds"]]
        + [
            [one, *cells("hunter/yardsticks", f"{one}_train {one}_mixed", 2)]
            for one in ("random", "scripted")
        ],
        "crafter": [["Player", "Score in training, %", "Score of the final policy, %", "Its return"]]
        + [
            [name, *cells(f"crafter/{run}", "score final_score return", 1)]
            for name, run in CRAFTER_PLAYERS.items()
        ],
        "transfer": [
            ["Task", "Policy", "Steps", "Success as trained", "With more objects"],
            [
                "errand: 2 or 3 objects, then 8",
                "SMORL",
                "80,000",
                *cells("errand/smorl", "success transfer_success", 2),
            ],
            [
                "free errand, from pixels: 2 or 3 objects, then 8",
                "SMORL",
                "150,000",
                *cells("free-errand/smorl", "success transfer_success", 2),
            ],
            ["the same", "plain PPO", "150,000", *cells("free-errand/ppo", "success transfer_success", 2)],
            [
                "BabyAI: 1 or 2 distractors, then 7",
                "OCARL, preset hunter",
                "100,000",
                *cells("babyai/ocarl", "success transfer_success", 2),
            ],
            ["the same", "plain PPO", "100,000", *cells("babyai/ppo", "success transfer_success", 2)],
        ],
    }
