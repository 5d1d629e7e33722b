import pytest

from tests.files.support import copy_with_companions, write_killed


@pytest.fixture(scope="session")
def killed_once(tmp_path_factory):
    return write_killed(tmp_path_factory.mktemp("killed") / "killed.specprof")


@pytest.fixture
def killed(killed_once, path):
    """A recording of 60 steps at `path`, with the -wal and -shm files that a kill leaves."""
    return copy_with_companions(killed_once, path)
