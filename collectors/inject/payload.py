"""The source text that goes into a server: the probe, and one adapter."""

from __future__ import annotations

import base64
import pkgutil
import zlib
from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from specprof.collectors.inject.bytecode import packed_bytecode
from specprof.collectors.probe.ring import SOURCE_BYTES
from specprof.errors import SpecprofError

PROBE_PACKAGE = "specprof.collectors.probe"
TAP_FILE = "libtap.so"


class Adapter(NamedTuple):
    source: str
    file: str = ""  # the name of a user's file. What such an adapter hands over is checked
    is_launch: bool = False  # the server is only starting, so locate() may fail for now


def tap_image() -> bytes:
    """The compiled CUPTI tap. Empty where specprof was installed without a compiler."""
    file = files(f"{PROBE_PACKAGE}.tap") / TAP_FILE
    return file.read_bytes() if file.is_file() else b""


def adapter_source(engine: str) -> str:
    return module_source(f"engines.{engine}")


def module_source(name: str) -> str:
    """Of a module in the probe's package."""
    return travelling_modules()[f"{PROBE_PACKAGE}.{name}"]


@cache
def travelling_modules() -> dict[str, str]:
    """The modules of specprof that can be imported inside a server."""
    root = files("specprof")
    modules = {
        f"specprof.{n}": (root / f"{n}.py").read_text("utf-8") for n in ("adapter", "records")
    }
    classifier = files("specprof.collectors.traces") / "kernel_names.py"
    modules["specprof.collectors.traces.kernel_names"] = classifier.read_text("utf-8")
    return modules | dict(_sources_below(PROBE_PACKAGE))


def _sources_below(package: str) -> Iterator[tuple[str, str]]:
    for module in pkgutil.iter_modules([str(files(package))]):
        file = files(package) / f"{module.name}.py"
        if module.ispkg:
            yield from _sources_below(f"{package}.{module.name}")
        elif file.is_file():  # the compiled tap also counts as a module
            yield f"{package}.{module.name}", file.read_text("utf-8")


def probe_source(adapter: Adapter | str) -> str:
    """Names and texts by turns, as the bootstrap reads them."""
    if isinstance(adapter, str):
        adapter = Adapter(adapter)
    parts = {
        "<adapter>": adapter.source,
        "<adapter file>": adapter.file,
        "<is launch>": "yes" if adapter.is_launch else "",
        "<tap>": base64.b64encode(zlib.compress(tap_image())).decode(),
        **travelling_modules(),
    }
    source = "\0".join(text for part in parts.items() for text in part)
    if len(source.encode()) > SOURCE_BYTES:
        raise SpecprofError(f"the adapter and the probe exceed {SOURCE_BYTES // 1024} KiB.")
    with_code = source + packed_bytecode(tuple(travelling_modules()))
    return with_code if len(with_code.encode()) <= SOURCE_BYTES else source
