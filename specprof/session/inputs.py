"""What a user names as SOURCE, as files whose content is known, before any of them is read."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from pathlib import Path
from typing import NamedTuple

from specprof.collectors.file_kinds import SOME_BINARY
from specprof.collectors.folders.copies import Copies
from specprof.collectors.folders.gathering import Gathering
from specprof.collectors.user_files import (
    Content,
    OtherContent,
    UserFile,
    cut_or_damaged,
    open_user_file,
    standard_input,
)
from specprof.errors import SpecprofError

STANDARD_INPUT = Path("-")
TEXTS = {Content.TEXT, Content.BLANK, Content.JSON}
WHAT_IS_READ = "specprof reads recordings, logs, benchmark results and traces."
LEFT_OUT_AS = {
    Content.TRACE: "with a trace",
    Content.RECORDING: "with a recording or another database",
    Content.TEXT: "with text",
    Content.JSON: "with text",
    Content.DAMAGED: "cut short or damaged",
    Content.OTHER: "of another kind",
}
MOST_NAMED = 3  # files, for the message about a folder that gave nothing


class NamedInput(NamedTuple):
    name: str  # for messages
    content: Content
    path: Path | None  # none for what is read straight from a pipe
    piped: UserFile | None = None
    was_found: bool = False

    def opened(self) -> AbstractContextManager[UserFile]:
        if self.piped:
            return nullcontext(self.piped)
        assert self.path
        return open_user_file(self.path, self.name, self.was_found)


class Inputs:
    """Pipes and temporary copies last as long as `stack`."""

    def __init__(self, paths: Sequence[Path], stack: ExitStack) -> None:
        self._stack, self.copies = stack, Copies(stack)
        self.named: list[NamedInput] = []
        self.folders: dict[str, Gathering] = {}  # and archives, by name
        for path in paths:
            self._add(path)

    def found_groups(self) -> list[list[NamedInput]]:
        """The files of the folders that can be read together, with the best choice first."""
        levels = itertools.zip_longest(*map(_traces_by_depth, self.folders.values()), fillvalue=[])
        traces = [[each for own in level for each in own] for level in levels]
        found = self._found()
        texts = [each for each in found if each.content in TEXTS]
        databases = [each for each in found if each.content == Content.RECORDING]
        return [group for group in (*traces, texts, databases) if group]

    def unpacked(self, source: NamedInput) -> NamedInput:
        """SQLite reads only plain files. It alone may open one that it is writing."""
        if source.content != Content.RECORDING or not _can_be_opened(source.path):
            return source
        with source.opened() as file:
            if file.compression or source.piped:
                path = self.copies.of(file.unpacked(), file.name)
                if file.is_cut:
                    raise cut_or_damaged(file.name)
                return NamedInput(source.name, source.content, path)
        return source

    def left_out(self, read: Sequence[NamedInput]) -> str:
        """A sentence on the files of the folders that are not among those `read`, if any are."""
        counts, names = Counter[str](), {each.name for each in read}
        examples: dict[str, str] = {}
        for each in self._found():
            if each.name not in names:
                counts[LEFT_OUT_AS[each.content]] += 1
                examples.setdefault(LEFT_OUT_AS[each.content], f" ({each.name}")
        for folder in self.folders.values():
            counts += folder.unread
        parts = []
        for what, count in counts.items():
            example = examples.get(what, "")
            example += (" and others)" if count > 1 else ")") if example else ""
            parts.append(f"{count:,} {'file' if count == 1 else 'files'} {what}{example}")
        return f"Left out: {'; '.join(parts)}." if parts else ""

    def nothing_found(self) -> OtherContent:
        files = [each for folder in self.folders.values() for each in folder.files]
        advised = {each.kind: each.name for each in reversed(files) if each.kind}
        lines = [kind.message(name) for kind, name in advised.items() if kind.advice]
        lines = [*lines[::-1][:MOST_NAMED], self.left_out([])]
        return OtherContent(
            f"{', '.join(self.folders)} holds no log with statistics, benchmark result, trace with "
            "kernels or steps, or recording.",
            "\n".join(filter(None, lines)),
        )

    def _found(self) -> list[NamedInput]:
        return [each for folder in self.folders.values() for each in _inputs_of(folder)]

    def _add(self, path: Path) -> None:
        name = str(path)
        if path == STANDARD_INPUT:
            self._add_file(UserFile(standard_input(), "standard input"), None)
        elif path.is_dir():
            self.folders[name] = Gathering(name, self.copies)
            self.folders[name].add_folder(path)
        elif path.is_fifo():
            self._add_file(self._stack.enter_context(open_user_file(path)), None)
        elif _can_be_opened(path):
            with open_user_file(path) as file:
                self._add_file(file, path)
        else:  # the reader of recordings also says what is wrong with a path
            self.named.append(NamedInput(name, Content.RECORDING, path))

    def _add_file(self, file: UserFile, path: Path | None) -> None:
        name, content = file.name, file.content
        kind = file.kind() if content in (Content.BLANK, Content.OTHER) else None
        is_shapeless = content == Content.BLANK or kind == SOME_BINARY
        if path and path.suffix == ".specprof" and is_shapeless:  # a damaged one
            self.named.append(NamedInput(name, Content.RECORDING, path))
        elif not file.read_bytes:
            hint = "" if path else " Servers also log to standard error, so pipe with `2>&1`."
            raise SpecprofError(f"{name} is empty.{hint}")
        elif content == Content.DAMAGED:
            raise cut_or_damaged(name)
        elif content == Content.OTHER:
            raise OtherContent((kind or SOME_BINARY).message(name, WHAT_IS_READ))
        elif content in (Content.TAR, Content.ZIP):
            self.folders[name] = Gathering(name, self.copies)
            self.folders[name].add_archive(file, path)
        else:
            self.named.append(NamedInput(name, content, path, None if path else file))


def _can_be_opened(path: Path | None) -> bool:
    """Only SQLite may open a file that it is writing."""
    return path is None or (path.is_file() and not Path(f"{path.resolve()}-wal").exists())


def _inputs_of(folder: Gathering) -> list[NamedInput]:
    return [NamedInput(each.name, each.content, each.path, None, True) for each in folder.files]


def _traces_by_depth(folder: Gathering) -> list[list[NamedInput]]:
    """Those further down are of other runs. A damaged one among them must not pass unnoticed."""
    by_depth: dict[int, list[NamedInput]] = {}
    for each in _inputs_of(folder):
        is_damaged = each.content == Content.DAMAGED and "json" in Path(each.name).name
        if is_damaged or each.content == Content.TRACE:
            by_depth.setdefault(each.name.count("/"), []).append(each)
    levels = (by_depth[depth] for depth in sorted(by_depth))
    return [level for level in levels if any(each.content == Content.TRACE for each in level)]
