import shutil

import pytest

from tests.promises.archives import ARCHIVES


@pytest.fixture(scope="session")
def old_runs(tmp_path_factory):
    """A folder for each archive. For reading only."""
    folder = tmp_path_factory.mktemp("archives")
    for name, archive in ARCHIVES.items():
        archive.extractall(folder / name)
    return folder


@pytest.fixture
def among_old_runs(archive, old_runs, tmp_path, monkeypatch):
    """The working folder is a copy of `archive`'s."""
    monkeypatch.chdir(shutil.copytree(old_runs / archive, tmp_path / "work"))
