"""Reading a user's adapter. It is parsed here and never run: only the server can run it."""

from __future__ import annotations

import ast
import codecs
import re
import symtable
import textwrap
import warnings
from importlib.util import decode_source
from pathlib import Path
from typing import NamedTuple

from specprof.collectors.attach.adapter_syntax import Misdeclared, check_declaration, read_signature
from specprof.collectors.probe.declare import Signature
from specprof.errors import SpecprofError
from specprof.redaction import plain_text

LARGEST_FILE_BYTES = 128 * 1024
WIDE_ENCODINGS = {
    (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE): "utf-32",
    (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE): "utf-16",
}
FENCED = re.compile(r"\A(\s*)(?:```|~~~)[^\n]*(\n.*\n)\s*(?:```|~~~)+\s*\Z", re.DOTALL)


class AdapterFile(NamedTuple):
    name: str  # of the engine, in reports
    file: str  # as messages show it
    source: str
    signature: Signature | None


def read_adapter(path: Path) -> AdapterFile:
    # Only its last part: messages that name it can be stored in the recording.
    file = plain_text(path.name)[:60]
    try:
        source = _tidy(_decode(_read(path)))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(source)
            compile(tree, file, "exec", dont_inherit=True)
            check_declaration(tree, symtable.symtable(source, file, "exec"))
        signature = read_signature(tree)
    except Misdeclared as error:
        raise SpecprofError(f"{_place(path, error.line)}: {plain_text(str(error))}.") from None
    except SyntaxError as error:
        cause = plain_text(str(error.msg))
        if line := plain_text(error.text or "").strip():
            cause += f", in `{line[:80]}`"
        raise SpecprofError(f"{_place(path, error.lineno)}: syntax error: {cause}.") from None
    except (RecursionError, MemoryError):
        raise SpecprofError(f"{path} is nested too deeply for Python to read.") from None
    name = re.sub(r"[_.-]adapter$", "", file.removesuffix(".py"))
    return AdapterFile(name, file, source, signature)


def _place(path: Path, line: int | None) -> str:
    return f"{path}:{line}" if line else str(path)


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(LARGEST_FILE_BYTES + 1)
    except OSError as error:
        raise SpecprofError(
            f"cannot read the adapter {path}: {error.strerror}. Give --adapter a Python file."
        ) from None
    if len(data) > LARGEST_FILE_BYTES:
        raise Misdeclared(f"too large: an adapter has at most {LARGEST_FILE_BYTES // 1024} KiB")
    return data


def _decode(data: bytes) -> str:
    """As Python would, and also what PowerShell and Notepad write."""
    wide = next((name for marks, name in WIDE_ENCODINGS.items() if data.startswith(marks)), None)
    try:
        text = re.sub(r"\r\n?", "\n", data.decode(wide)) if wide else decode_source(data)
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise Misdeclared(f"this is not {error.encoding} text. Save it as UTF-8", line) from None
    except (SyntaxError, LookupError):
        raise Misdeclared("its encoding is unknown. Save it as UTF-8", 1) from None
    if "\0" in text:
        line = text.partition("\0")[0].count("\n") + 1
        raise Misdeclared("this is not plain text. Save it as UTF-8", line)
    return text


def _tidy(text: str) -> str:
    """Undo what pasting from a page adds. Every line keeps its number."""
    return textwrap.dedent(FENCED.sub(r"\1\2", text.rstrip("\x1a"))).rstrip() + "\n"
