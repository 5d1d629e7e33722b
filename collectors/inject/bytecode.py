"""The probe as bytecode, which spares a server on our own version of Python the compiling.

Compiling is most of the time for which the probe holds the server's main thread.
"""

from __future__ import annotations

import base64
import marshal
import threading
import zlib
from functools import cache
from importlib.util import MAGIC_NUMBER, find_spec
from types import CodeType
from typing import Any

_packing = threading.Lock()  # the ranks are entered side by side, and need it only once


def packed_bytecode(module_names: tuple[str, ...]) -> str:
    """Names and texts by turns, each after a NUL, as the bootstrap's `_bytecode` reads them."""
    with _packing:
        return _packed(module_names)


@cache
def _packed(module_names: tuple[str, ...]) -> str:
    parts: list[str] = []
    for name in module_names:
        spec: Any = None if name.endswith(".__init__") else find_spec(name)
        if spec is not None:
            code = _in_file(spec.loader.get_code(name), f"<{name}>")  # it is cached on disk
            text = base64.b64encode(zlib.compress(marshal.dumps(code), 1)).decode()
            parts += (f"{MAGIC_NUMBER.hex()} {code.co_filename}", text)
    return "".join(f"\0{part}" for part in parts)


def _in_file(code: CodeType, file: str) -> CodeType:
    inner = (_in_file(each, file) if type(each) is CodeType else each for each in code.co_consts)
    return code.replace(co_filename=file, co_consts=tuple(inner))
