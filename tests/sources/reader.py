"""Looking names up in a package's source, without importing it."""

import ast
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


class Source:
    def __init__(self, package: str, folder: Path) -> None:
        self.package, self.folder = package, folder
        self._modules: dict[str, Module | None] = {}

    def module(self, name: str) -> "Module | None":
        """`name` is dotted, without the package's own."""
        if name not in self._modules:
            path = self.folder.joinpath(*name.split("."))
            files = [path / "__init__.py", path.with_suffix(".py")]
            file = next(filter(Path.is_file, files), None)
            self._modules[name] = file and Module(self, name, file)
        return self._modules[name]

    def members(self, place: str) -> dict[str, list[ast.AST]]:
        """What `module`, `module:Class` or `folder.*:*` (all of its classes) defines."""
        name, _, class_name = place.partition(":")
        if name.endswith(".*"):
            files = sorted(self.folder.joinpath(*name.split(".")[:-1]).glob("*.py"))
            modules = [self.module(name.replace("*", file.stem)) for file in files]
        else:
            modules = [self.module(name)]
        found: dict[str, list[ast.AST]] = {}
        for module in filter(None, modules):
            if not class_name:
                found |= {name: [node] for name, node in module.globals.items()}
            for wanted in module.globals if class_name == "*" else filter(None, [class_name]):
                for member, node in module.class_members(wanted):
                    found.setdefault(member, []).append(node)
        return found


class Module:
    def __init__(self, source: Source, name: str, file: Path) -> None:
        self._source = source
        parts = name.split(".") if name else []
        self._folder = parts if file.name == "__init__.py" else parts[:-1]
        self._tree = ast.parse(file.read_bytes())

    @cached_property
    def globals(self) -> dict[str, ast.AST]:
        return dict(_bindings(self._tree.body))

    def class_members(self, name: str) -> Iterator[tuple[str, ast.AST]]:
        """Methods, fields and what methods set on `self`. A class's own come before its bases'."""
        node = self.globals.get(name)
        if isinstance(node, ast.ImportFrom):
            (original,) = [a.name for a in node.names if (a.asname or a.name) == name]
            if origin := self._origin(node):
                yield from origin.class_members(original)
        elif isinstance(node, ast.ClassDef):
            yield from _bindings(node.body)
            for inner in ast.walk(node):
                is_set = isinstance(inner, ast.Attribute) and isinstance(inner.ctx, ast.Store)
                if is_set and getattr(inner.value, "id", None) == "self":
                    yield inner.attr, inner
            for base in node.bases:
                if isinstance(base, ast.Name) and base.id != name:
                    yield from self.class_members(base.id)

    def _origin(self, node: ast.ImportFrom) -> "Module | None":
        parts = (node.module or "").split(".")
        if node.level:
            return self._source.module(
                ".".join(self._folder[: len(self._folder) + 1 - node.level] + parts)
            )
        return (
            self._source.module(".".join(parts[1:])) if parts[0] == self._source.package else None
        )


def _bindings(body: list[ast.stmt]) -> Iterator[tuple[str, ast.AST]]:
    for node in body:
        if isinstance(node, (*FUNCTIONS, ast.ClassDef)):
            yield node.name, node
        elif isinstance(node, ast.ImportFrom):
            yield from ((alias.asname or alias.name, node) for alias in node.names)
        elif isinstance(node, (ast.Assign, ast.AnnAssign)):
            for target in getattr(node, "targets", None) or [node.target]:
                if isinstance(target, ast.Name):
                    yield target.id, node
        elif isinstance(node, (ast.If, ast.Try)):
            yield from _bindings(node.body + node.orelse)
