import pytest

from specprof.collectors.inject.payload import packed
from specprof.collectors.probe.core.loading import c_core, python_core
from specprof.collectors.probe.libraries import load_library
from tests.collectors.probe.core.bench import Bench, stopped_clock
from tests.support.builds import image_under_test


@pytest.fixture(scope="session")
def image():
    return image_under_test("core")


@pytest.fixture(scope="session")
def in_c(image):
    return c_core(packed(image))


@pytest.fixture(params=["c", "python"])
def core(request, in_c):
    return in_c if request.param == "c" else python_core()


@pytest.fixture
def bench(core):
    return Bench(core)


@pytest.fixture
def clock(image):
    with stopped_clock(load_library(image)) as clock:
        yield clock
