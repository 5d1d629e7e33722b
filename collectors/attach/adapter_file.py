"""Reading a user's adapter. It is parsed here and never run: only the server can run it."""

from __future__ import annotations

import ast
import builtins
import importlib
import io
import re
import symtable
import textwrap
import warnings
from collections.abc import Iterator
from importlib.util import decode_source
from pathlib import Path
from typing import Any, NamedTuple

from specprof.collectors.inject.payload import travelling_modules
from specprof.collectors.probe.declare import Signature
from specprof.collectors.user_files import UserFile
from specprof.errors import SpecprofError
from specprof.redaction import plain_text

LARGEST_FILE_BYTES = 128 * 1024
FENCED = re.compile(r"\A(\s*)(?:```|~~~)[^\n]*(\n.*\n)\s*(?:```|~~~)+\s*\Z", re.DOTALL)
FUNCTIONS = {"locate": (), "describe": ("server",), "hooks": ("server", "installer")}


class Misdeclared(Exception):
    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.line = line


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
            _check_declaration(tree, symtable.symtable(source, file, "exec"))
        signature = _read_signature(tree)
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
    _check_size(len(data))
    return data


def _check_size(size: int) -> None:
    if size > LARGEST_FILE_BYTES:
        raise Misdeclared(f"too large: an adapter has at most {LARGEST_FILE_BYTES // 1024} KiB")


def _decode(data: bytes) -> str:
    """As Python would, and also what PowerShell and Notepad write."""
    try:
        # Bytes that are not UTF-8 pass through, for a coding line to give them their meaning.
        saved = UserFile(io.BytesIO(data), "the adapter").text("surrogateescape")
        whole = saved.read(LARGEST_FILE_BYTES + 1)
        _check_size(len(whole))
        text = decode_source(whole.encode(errors="surrogateescape"))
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


def _check_declaration(tree: ast.Module, symbols: symtable.SymbolTable) -> None:
    imports = [node for node in ast.walk(tree) if isinstance(node, ast.Import | ast.ImportFrom)]
    for node in imports:
        _check_import(node)
    for function in tree.body:
        if isinstance(function, ast.FunctionDef | ast.AsyncFunctionDef):
            _check_function(function)
    if any(alias.name == "*" for node in imports for alias in node.names):
        return  # any name may be defined
    defined: set[str] = set()
    used: set[str] = set()
    for table in _tables(symbols):
        for symbol in table.get_symbols():
            if table is symbols or symbol.is_global():
                is_bound = symbol.is_assigned() or symbol.is_imported()
                (defined if is_bound else used).add(symbol.get_name())
    for name, parameters in FUNCTIONS.items():
        if name not in defined:
            raise Misdeclared(
                f"the adapter has no function {name}({', '.join(parameters)}). "
                "It needs locate, describe and hooks"
            )
    unknown = used - defined - set(dir(builtins))
    for use in ast.walk(tree):
        if isinstance(use, ast.Name) and use.id in unknown and not use.id.startswith("__"):
            raise Misdeclared(f"the name `{use.id}` is neither defined nor imported", use.lineno)


def _read_signature(tree: ast.Module) -> Signature | None:
    values: dict[str, ast.expr] = {}
    for node in tree.body:
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value is not None:
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            values |= {target.id: node.value for target in targets if isinstance(target, ast.Name)}
    call = values.get("SIGNATURE")
    if call is None:
        for name in ast.walk(tree):
            if isinstance(name, ast.Name) and name.id == "SIGNATURE":
                raise Misdeclared("assign SIGNATURE once, outside any block", name.lineno)
        return None
    if isinstance(call, ast.Constant) and call.value is None:
        return None

    def value_of(node: ast.expr) -> Any:
        return ast.literal_eval(values.get(node.id, node) if isinstance(node, ast.Name) else node)

    try:
        if not isinstance(call, ast.Call):
            raise ValueError
        keywords = {str(keyword.arg): value_of(keyword.value) for keyword in call.keywords}
        return _checked(Signature(*map(value_of, call.args), **keywords), call.lineno)
    except (ValueError, TypeError):
        raise Misdeclared(
            f"SIGNATURE must be Signature(...) with plain text for any of "
            f"{', '.join(Signature._fields)}: it is read without running the file",
            call.lineno,
        ) from None


def _checked(signature: Signature, line: int) -> Signature:
    if not isinstance(signature.libraries, tuple | list):
        raise Misdeclared('`libraries` must be a tuple, such as (r"/libmine\\.so",)', line)
    if not (signature.rank_title or signature.head_title or signature.libraries):
        raise Misdeclared("SIGNATURE needs a rank_title, a head_title or libraries", line)
    for name, value in signature._asdict().items():
        for pattern in value if name == "libraries" else [value]:
            try:
                re.compile(pattern + "")
            except re.error as error:
                raise Misdeclared(f"`{name}` is not a regular expression: {error}", line) from None
    return signature


def _check_import(node: ast.Import | ast.ImportFrom) -> None:
    if isinstance(node, ast.Import):
        if any(alias.name.partition(".")[0] == "specprof" for alias in node.names):
            raise Misdeclared("write this as `from specprof.adapter import ...`", node.lineno)
    elif node.level or node.module is None:
        raise Misdeclared("an adapter is one file, so it has no relative imports", node.lineno)
    elif node.module.partition(".")[0] == "specprof":
        if node.module not in travelling_modules(node.module):
            raise Misdeclared(
                f"{node.module} does not exist inside the server. Import from specprof.adapter",
                node.lineno,
            )
        module = importlib.import_module(node.module)
        for alias in node.names:
            if alias.name != "*" and not hasattr(module, alias.name):
                offered = ", ".join(getattr(module, "__all__", ()))
                hint = f". It has {offered}" if offered else ""
                raise Misdeclared(f"{node.module} has no `{alias.name}`{hint}", alias.lineno)


def _check_function(function: ast.FunctionDef | ast.AsyncFunctionDef) -> None:
    if function.name in FUNCTIONS and not function.decorator_list:
        wanted, arguments = FUNCTIONS[function.name], function.args
        most = len(arguments.posonlyargs) + len(arguments.args)
        fewest = most - len(arguments.defaults)
        fits = fewest <= len(wanted) and (len(wanted) <= most or arguments.vararg)
        if not fits or isinstance(function, ast.AsyncFunctionDef):
            expected = f"def {function.name}({', '.join(wanted)})"
            raise Misdeclared(f"this must be `{expected}`", function.lineno)


def _tables(table: symtable.SymbolTable) -> Iterator[symtable.SymbolTable]:
    yield table
    for child in table.get_children():
        yield from _tables(child)
