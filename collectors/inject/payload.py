"""The source text that goes into a server: the probe, and one adapter."""

from __future__ import annotations

import base64
import marshal
import pkgutil
import threading
import zlib
from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from importlib.util import MAGIC_NUMBER, find_spec
from types import CodeType
from typing import Any, NamedTuple

from specprof.collectors.probe.ring import SOURCE_BYTES
from specprof.errors import SpecprofError

PROBE_PACKAGE = "specprof.collectors.probe"
ENGINES_PACKAGE = "specprof.collectors.engines"
_packing = threading.Lock()  # the ranks are entered side by side, and need it only once


class Adapter(NamedTuple):
    source: str
    file: str = ""  # the name of a user's file. What such an adapter hands over is checked
    is_launch: bool = False  # the server is only starting, so locate() may fail for now


def library_image(package: str) -> bytes:
    """The compiled "core" or "tap". Empty where specprof was installed without a compiler."""
    file = files(f"{PROBE_PACKAGE}.{package}") / f"lib{package}.so"
    return file.read_bytes() if file.is_file() else b""


def packed(image: bytes) -> str:
    """As `libraries.unpacked` reads it."""
    return base64.b64encode(zlib.compress(image)).decode()


def adapter_source(engine: str) -> str:
    name = f"{ENGINES_PACKAGE}.{engine}.probe"
    return _engine_modules()[name][name]


def module_source(name: str) -> str:
    """Of a module in the probe's package."""
    return common_modules()[f"{PROBE_PACKAGE}.{name}"]


def travelling_modules(adapter_text: str) -> dict[str, str]:
    """What an adapter can import inside a server: the probe, and any engine's that it names.

    A built-in adapter is among them too, since that is how the server finds its bytecode.
    """
    modules = dict(common_modules())
    for probe, own in _engine_modules().items():
        if any(name in adapter_text for name in own) or own[probe] == adapter_text:
            modules |= own
    return modules


@cache
def common_modules() -> dict[str, str]:
    root = files("specprof")
    modules = {
        f"specprof.{n}": (root / f"{n}.py").read_text("utf-8") for n in ("adapter", "records")
    }
    return modules | dict(_sources_below(PROBE_PACKAGE))


@cache
def _engine_modules() -> dict[str, dict[str, str]]:
    """By the name of each engine's probe: its source, and that of what travels with it."""
    return {
        f"{ENGINES_PACKAGE}.{folder.name}.probe": {
            f"{ENGINES_PACKAGE}.{folder.name}.{name}": file.read_text("utf-8")
            for name in ("probe", "trial")
            if (file := folder / f"{name}.py").is_file()
        }
        for folder in files(ENGINES_PACKAGE).iterdir()
        if (folder / "probe.py").is_file()
    }


def _sources_below(package: str) -> Iterator[tuple[str, str]]:
    for module in pkgutil.iter_modules([str(files(package))]):
        file = files(package) / f"{module.name}.py"
        if module.ispkg:
            yield from _sources_below(f"{package}.{module.name}")
        elif file.is_file():  # a compiled library also counts as a module
            yield f"{package}.{module.name}", file.read_text("utf-8")


def probe_source(adapter: Adapter) -> str:
    """Names and texts by turns, as the bootstrap reads them."""
    modules = travelling_modules(adapter.source)
    parts = {
        "<adapter>": adapter.source,
        "<adapter file>": adapter.file,
        "<is launch>": "yes" if adapter.is_launch else "",
        "<core>": packed(library_image("core")),
        "<tap>": packed(library_image("tap")),
        **modules,
    }
    source = "\0".join(text for part in parts.items() for text in part)
    if len(source.encode()) > SOURCE_BYTES:
        raise SpecprofError(f"the adapter and the probe exceed {SOURCE_BYTES // 1024} KiB.")
    with_code = source + packed_bytecode(tuple(modules))
    return with_code if len(with_code.encode()) <= SOURCE_BYTES else source


def packed_bytecode(module_names: tuple[str, ...]) -> str:
    """Spares a server on our own Python the compiling, which is most of the time that it waits.

    Names and texts by turns, each after a NUL, as the bootstrap's `_bytecode` reads them.
    """
    with _packing:
        return _packed(module_names)


@cache
def _packed(module_names: tuple[str, ...]) -> str:
    parts: list[str] = []
    for name in module_names:
        spec: Any = find_spec(name)
        if spec is not None:
            code = _in_file(spec.loader.get_code(name), f"<{name}>")  # it is cached on disk
            text = base64.b64encode(zlib.compress(marshal.dumps(code), 1)).decode()
            parts += (f"{MAGIC_NUMBER.hex()} {code.co_filename}", text)
    return "".join(f"\0{part}" for part in parts)


def _in_file(code: CodeType, file: str) -> CodeType:
    inner = (_in_file(each, file) if type(each) is CodeType else each for each in code.co_consts)
    return code.replace(co_filename=file, co_consts=tuple(inner))
