import pytest

from tianshou_ext.algorithms.refine import policy, success


@pytest.fixture(autouse=True)
def _small_rounds(monkeypatch):
    """These tasks are learned in a few hundred updates."""
    for name, value in {"CLONE_INTERVAL": 50, "CLONE_UPDATES": 20, "CLONE_LR": 5e-3}.items():
        monkeypatch.setattr(policy, name, value)
    for name, value in {"UPDATES": 600, "REFIT_UPDATES": 200, "LEARNING_RATE": 5e-3}.items():
        monkeypatch.setattr(success, name, value)
