"""Names that release 0.1 used, and what they are called now."""

from typing import Any

RENAMED = {
    "Observations": "ObservationPreprocessor",
    "descend": "gradient_step",
    "choose": "select_action",
    "mean_decision": "deterministic_action",
    "begin": "start_skill",
    "follow": "skill_action",
}


def keep_old_names(owner: Any) -> None:
    """Give whatever a module or class defines under one name of a pair the other name too."""
    for pair in RENAMED.items():
        for defined, missing in (pair, pair[::-1]):
            if defined in vars(owner) and missing not in vars(owner):
                setattr(owner, missing, vars(owner)[defined])
