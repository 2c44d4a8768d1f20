"""Where release 0.1 kept `core.policy`. See `compat`."""

from tianshou_ext.core.policy import Learner, configure

__all__ = ["Learner", "configure"]
