import runpy
import sys
from pathlib import Path

import pytest
import tianshou

EXAMPLES = Path(__file__).parents[1] / "examples"
QUICK = ("bc", "refine", "resume", "skills")
SCRIPTS = [
    pytest.param(path, id=path.stem, marks=() if path.stem.startswith(QUICK) else pytest.mark.slow)
    for path in sorted(EXAMPLES.glob(f"*_on_tianshou_{tianshou.__version__[0]}.py"))
]


@pytest.mark.parametrize("script", SCRIPTS)
def test_an_example_trains_and_leaves_its_file(script, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.setattr(sys, "argv", [str(script), "1"])
    runpy.run_path(str(script))
    assert "Epoch #1: test_reward" in capsys.readouterr().out
    assert len(list(tmp_path.iterdir())) == 1
