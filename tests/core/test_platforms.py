"""Other devices and systems, through stand-ins. Ray is not started."""

import os
from pathlib import Path

import pytest
import torch
from gymnasium.spaces import Box
from torch.nn.utils import clip_grad

import tianshou_ext as ext
from tianshou_ext.nn.optim import adam, gradient_step
from tianshou_ext.runs.cluster import ray_cluster

SPACES = {"observation_space": Box(-1, 1, (2,)), "action_space": Box(-1, 1, (1,))}


def test_no_protocol_is_checked_with_isinstance():
    """From Python 3.12 on, that looks past `__getattr__`, and so misses a module's children and buffers."""
    sources = Path(ext.__file__).parent.rglob("*.py")
    assert not [path for path in sources if "runtime_checkable" in path.read_text("utf-8")]


def test_gradients_are_clipped_on_a_device_without_foreach(monkeypatch):
    for name in ("_device_has_foreach_support", "_has_foreach_support"):
        monkeypatch.setattr(clip_grad, name, lambda *_: False)
    weight = torch.nn.Parameter(torch.ones(1))
    gradient_step(torch.optim.SGD([weight], 1.0), 10 * weight.sum(), max_norm=0.25)
    assert weight.item() == pytest.approx(0.75)


def test_adam_is_fused_only_where_torch_has_the_kernel():
    fused = [
        adam([torch.zeros(1, device=one, requires_grad=True)], 0.1).defaults["fused"]
        for one in ("cpu", "meta")
    ]
    assert fused == [True, None]


def test_another_device_runs_in_torch():
    policy, buffer = ext.SACPolicy(**SPACES), ext.UniformVectorReplayBuffer(8, 1)
    assert policy.backend_in_use(buffer, 4)[0] == "kernel"
    assert "the device is not the CPU" in policy.to("meta").backend_in_use(buffer, 4)[1]


def test_a_cost_is_tried_on_the_policys_device():
    seen = set()

    def cost(x, u, t):
        seen.add(x.device.type)
        return x @ x + u @ u

    options = SPACES | {"cost": cost, "episode_length": 30, "n_conditions": 1}
    ext.MDGPSPolicy(**options, device="meta")
    assert seen == {"meta"}
    with pytest.raises(ext.InputError, match="mps"):
        ext.MDGPSPolicy(**options, device="mps")


def test_our_ray_keeps_to_loopback_though_ray_was_imported_first(monkeypatch):
    ray, addresses = pytest.importorskip("ray"), []
    services = ray._private.services
    monkeypatch.setattr(os, "environ", dict(os.environ))
    monkeypatch.setattr(ray._private.ray_constants, "ENABLE_RAY_CLUSTER", True)
    monkeypatch.setattr(services, "node_ip_address_from_perspective", lambda *_: "outward")
    monkeypatch.setattr(ray, "init", lambda *_, **options: addresses.append(options["_node_ip_address"]))
    with ray_cluster():
        assert list(map(services.resolve_ip_for_localhost, addresses)) in (["127.0.0.1"], ["::1"])
