"""The probe's two cores: the C one, and the Python one that stands in where C cannot be had."""

import pytest

from specprof.collectors.inject import payload
from specprof.collectors.probe.core.loading import best_core


def packed_core():
    """As it goes to a server."""
    return payload.packed(payload.library_image("core"))


def notices_of(core):
    """Those of a recording in which nothing went wrong."""
    return [core.notice] if core.notice else []


@pytest.fixture(params=["C", "Python"])
def core(request, monkeypatch):
    """A server that the test attaches to from its own process gets the same one."""
    if request.param == "Python":
        built = payload.library_image
        monkeypatch.setattr(
            payload, "library_image", lambda name: b"" if name == "core" else built(name)
        )
    chosen = best_core(packed_core())
    assert bool(chosen.notice) == (request.param == "Python"), chosen.notice
    return chosen
