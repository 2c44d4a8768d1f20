"""Reading the numbers that the original implementations computed."""

import json
import os
from pathlib import Path

import pytest
import torch

FOLDER = Path(os.environ.get("TIANSHOU_EXT_REFERENCE_DIR") or Path(__file__).parent / "reference")


class Case:
    """Inputs as attributes, with arrays as float64 tensors that gather gradients."""

    def __init__(self, case):
        self.inputs, self.expected = case["inputs"], case["expected"]

    def __getattr__(self, name):
        value = self.inputs[name]
        if isinstance(value, list):
            value = torch.tensor(value, dtype=torch.float64, requires_grad=True)
        setattr(self, name, value)
        return value

    def check(self, rtol=1e-6, atol=1e-7, **got):
        for name, value in got.items():
            value, expected = (torch.as_tensor(x, dtype=torch.float64) for x in (value, self.expected[name]))
            torch.testing.assert_close(
                value, expected, rtol=rtol, atol=atol, msg=lambda m, n=name: f"{n}: {m}"
            )


def all_cases(family):
    path = FOLDER / f"{family}.json"
    assert FOLDER.is_dir(), f"{FOLDER} is not a folder"
    return json.loads(path.read_text())["cases"] if path.exists() else []


def cases(family, kind, **constants):
    """Those whose inputs agree with the `constants`, which the originals had as options."""
    chosen = [case for case in all_cases(family) if case.get("kind", case.get("function")) == kind]
    chosen = [case for case in chosen if case["inputs"] | constants == constants | case["inputs"]]
    return pytest.mark.parametrize("case", [pytest.param(Case(case), id=case["name"]) for case in chosen])
