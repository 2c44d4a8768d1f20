"""Starting Ray, or joining it."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

from tianshou_ext.errors import InputError, import_extra


@contextmanager
def ray_cluster(address: str | None = None, cpus: int | None = None) -> Iterator[ModuleType]:
    """Ray, connected to the cluster at `address`, or else to a new one that only this machine can reach."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    ray = import_extra("ray", "ray")
    if ray.is_initialized():  # as within a sweep
        yield ray
        return
    if address is None:
        # Otherwise Ray replaces 127.0.0.1 with the machine's outward address. Its processes read the variable
        # when they import Ray, which in this one Tianshou has done already.
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
        ray._private.ray_constants.ENABLE_RAY_CLUSTER = False
    local = {"num_cpus": cpus, "include_dashboard": False, "_node_ip_address": "127.0.0.1"}
    on_sigterm = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(address or "local", logging_level="error", **{} if address else local)
    except (ConnectionError, ValueError) as error:
        raise InputError(f"cannot reach a Ray cluster at {address or 'this machine'}: {error}") from None
    try:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_sigterm)  # Ray puts in its own
        yield ray
    finally:
        ray.shutdown()
