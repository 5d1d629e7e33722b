"""Choosing between the core's C and its Python."""

from __future__ import annotations

from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from specprof.collectors.probe.libraries import NotBuilt, NotLoaded, load_library, unpacked

if TYPE_CHECKING:
    from specprof.collectors.probe.core.bracket import Bracket
    from specprof.collectors.probe.core.lane import Lane
    from specprof.collectors.probe.core.stamper import Stamper

SLOWER = "specprof's hooks ran in Python, which takes more of the server's time than their C code"
NOT_BUILT = "install specprof again where there is a C compiler and Python's headers"


class Core(NamedTuple):
    lane: type[Lane]
    stamper: type[Stamper]
    bracket: type[Bracket]
    notice: str = ""  # why it is the Python one


def python_core(notice: str = "") -> Core:
    from specprof.collectors.probe.core.bracket import Bracket
    from specprof.collectors.probe.core.lane import Lane
    from specprof.collectors.probe.core.stamper import Stamper

    return Core(Lane, Stamper, Bracket, notice)


def best_core(packed_image: str | None) -> Core:
    try:
        core = c_core(packed_image)
        _try_pinning()
        return core
    except NotBuilt:
        why = NOT_BUILT
    except NotLoaded as error:
        why = str(error)
    except BaseException as error:  # an audit hook may raise anything, and no signal comes here
        why = str(NotLoaded(f"that raised {type(error).__name__}, as an audit hook may"))
    return python_core(f"{SLOWER}; {why}")


@lru_cache(maxsize=1)
def c_core(packed_image: str | None) -> Core:
    library = load_library(unpacked(packed_image))
    import ctypes

    return Core(*ctypes.PYFUNCTYPE(ctypes.py_object)(("core_types", library))())


def _try_pinning() -> None:
    """As `Ring.pinned` will. An audit hook may refuse only this, or be newer than the library."""
    import ctypes

    ctypes.addressof(ctypes.c_char.from_buffer(bytearray(1)))
