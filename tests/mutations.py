"""Plant one-line slips in a copy of the package, one at a time. Each must fail a test.

    python -m tests.mutations [FAMILY...]

A family lists its slips in `tests/<family>/slips.py`. Its oracle tests must catch those that name no other.
This module must not import the package: each forked process imports the copy, with one slip in it.
"""

import compileall
import multiprocessing
import os
import shutil
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from pathlib import Path
from py_compile import PycInvalidationMode
from typing import NamedTuple

import pytest

ROOT = Path(__file__).parents[1]
PACKAGES = ("tianshou_ext", "encoders")
SLOW_TO_IMPORT = (
    "torch._dynamo",
    "torch.onnx._internal.exporter._registration",
    "tianshou.trainer",
    "sklearn.mixture",
    "scipy.ndimage",
    "hypothesis",
)


class Slip(NamedTuple):
    name: str
    old: str
    new: str
    folder: str | None = None  # that holds `old`, if not the family's own
    test: str | None = None  # under tests/, that catches it, if it is outside the update and its oracle


def slips_by_family():
    families = sorted(file.parent.name for file in ROOT.glob("tests/*/slips.py"))
    return {family: import_module(f"tests.{family}.slips").SLIPS for family in families}


def matches(slip, family, root=ROOT):
    """A file for each place where the slip's text occurs."""
    files = (root / (slip.folder or f"tianshou_ext/algorithms/{family}")).rglob("*.py")
    return [file for file in files for _ in range(file.read_text("utf-8").count(slip.old))]


def run_oracle_tests(family, copy, test):
    """The first failure's test, exception name and whether it was an assertion, or None if all pass."""
    failures = []

    class Plugin:
        def pytest_collection_modifyitems(self, items):
            items.sort(key=lambda item: "[defaults]" not in item.name)  # they catch the most

        def pytest_exception_interact(self, node, call):
            asserted = call.excinfo.errisinstance((AssertionError, pytest.fail.Exception))
            failures.append((node.name, call.excinfo.typename, asserted))

    sys.path.insert(0, str(copy))
    for package in PACKAGES:
        assert Path(import_module(package).__file__).is_relative_to(copy)
    arguments = [
        ROOT / "tests" / (test or f"{family}/test_oracle.py"),
        "-x",
        "-p",
        "no:cacheprovider",
        "--tb=no",
    ]
    with Path(os.devnull).open("w", encoding="utf-8") as sys.stdout:
        status = pytest.main(list(map(str, arguments)), [Plugin()])
    return next(iter(failures), ("pytest", f"exit status {status}", False)) if status else None


def first_failure(family, copy, test=None):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
        return process.submit(run_oracle_tests, family, copy, test).result()


def try_slip(slip, family, copy):
    """Whether a test caught it, and a line that says how."""
    found = matches(slip, family, copy)
    if len(found) != 1:
        return False, f"STALE, as its text is in the source {len(found)} times: {slip.old!r}"
    source = found[0].read_text("utf-8")
    found[0].write_text(source.replace(slip.old, slip.new), "utf-8")
    failure = first_failure(family, copy, slip.test)
    found[0].write_text(source, "utf-8")
    if failure is None:
        return False, "MISSED by every test"
    test, error, asserted = failure
    return asserted, f"caught by {test}" if asserted else f"BROKEN, as it raises {error} in {test}"


def main(families):
    slips = slips_by_family()
    if not slips.keys() >= set(families):
        sys.exit(f"the families with slips are: {', '.join(slips)}")
    os.environ.update(NUMBA_DISABLE_JIT="1", OMP_NUM_THREADS="1", PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    for library in SLOW_TO_IMPORT:
        import_module(library)

    results = []
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder)
        for package in PACKAGES:
            shutil.copytree(ROOT / package, copy / package, ignore=shutil.ignore_patterns("__pycache__"))
        # By its time and size alone, a file with a slip could pass for the one that was compiled.
        compileall.compile_dir(copy, quiet=1, invalidation_mode=PycInvalidationMode.CHECKED_HASH)
        for family in families or slips:
            for test in {slip.test for slip in slips[family]}:
                if failure := first_failure(family, copy, test):
                    sys.exit(f"{family}: {failure[0]} fails with no slip planted ({failure[1]})")
            for slip in slips[family]:
                caught, how = try_slip(slip, family, copy)
                results.append(caught)
                print(f"{family}, {slip.name}: {how}", flush=True)
    print(f"{sum(results)} of {len(results)} slips were caught")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
