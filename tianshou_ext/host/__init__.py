"""The only code that knows which Tianshou is installed.

Each version's module gives bases that follow 1.2's `BasePolicy` protocol (`forward`,
`process_fn`, `learn`), the `TrainingStats` to derive from, and `epochs`, which runs the stock trainer.
"""

from typing import TYPE_CHECKING

import tianshou

if TYPE_CHECKING or not tianshou.__version__.startswith("1."):
    from tianshou_ext.host.v2 import (
        BEFORE_COLLECT,
        OfflineBase,
        OffPolicyBase,
        OffPolicyOrOfflineBase,
        OnPolicyBase,
        TrainingStats,
        epochs,
    )
else:
    from tianshou_ext.host.v1 import (
        BEFORE_COLLECT,
        OfflineBase,
        OffPolicyBase,
        OffPolicyOrOfflineBase,
        OnPolicyBase,
        TrainingStats,
        epochs,
    )

__all__ = [
    "BEFORE_COLLECT",
    "OffPolicyBase",
    "OffPolicyOrOfflineBase",
    "OfflineBase",
    "OnPolicyBase",
    "TrainingStats",
    "epochs",
]
