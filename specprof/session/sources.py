"""Opening what a user names as SOURCE: a recording, or files that a reader turns into one.

For a new kind of source, write a function like `_logs` and add it to READERS.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from specprof.collectors import file_kinds
from specprof.collectors.user_files import Content, OtherContent, UserFile
from specprof.errors import SpecprofError
from specprof.samples import sample_path
from specprof.session.console import Advance, progress, say
from specprof.session.inputs import TEXTS, Inputs, NamedInput

if TYPE_CHECKING:
    from specprof.model.facts import Facts
    from specprof.model.tables import Tables
    from specprof.model.time_range import TimeRange
    from specprof.recording.reader import Recording
    from specprof.recording.stores import Place

SAMPLE_PREFIX = "sample:"
SERVER_LOGS = "logs"  # in a folder of `tune`: the same runs again, with their warm-up

Reader = Callable[[Sequence[NamedInput]], "tuple[Tables, Facts]"]


def _logs(sources: Sequence[NamedInput]) -> tuple[Tables, Facts]:
    from specprof.collectors.engines.registry import ENGINES
    from specprof.collectors.logs.reading import read_logs
    from specprof.collectors.polling.scrape import read_scrape

    logs = [each for engine in reversed(ENGINES.values()) for each in engine.log_formats()]
    sizes = [source.path.stat().st_size for source in sources if source.path]
    total = sum(sizes) if len(sizes) == len(sources) else None
    with progress("reading the log") as advance, _in_turn(sources) as files:
        return read_logs(files, logs, read_scrape, lambda done: advance(done, total))


def _traces(sources: Sequence[NamedInput]) -> tuple[Tables, Facts]:
    from specprof.collectors.traces.reading import read_traces

    with progress("reading the traces"), _in_turn(sources) as files:
        return read_traces(files)


def _nsight_exports(sources: Sequence[NamedInput]) -> tuple[Tables, Facts]:
    from specprof.collectors.traces.nsight.ranks import read_exports

    with progress("reading the Nsight export"):
        return read_exports({source.name: source.path for source in sources})


# With the contents that each takes. If one raises OtherContent, the next that fits is tried.
READERS: dict[Reader, set[Content]] = {
    _logs: TEXTS,
    _traces: {Content.TRACE, Content.JSON, Content.DAMAGED},
}


def source_path(name: str) -> Path:
    """`sample:NAME` is a recording that comes with specprof, unless a file has that name."""
    if name.startswith(SAMPLE_PREFIX) and not os.path.lexists(name):
        return sample_path(name.removeprefix(SAMPLE_PREFIX))
    return Path(name)


@contextmanager
def opened(
    paths: Sequence[Path], run: int | None = None, time_range_s: TimeRange | None = None
) -> Iterator[Recording]:
    with ExitStack() as stack:
        yield open_sources(paths, stack, run, time_range_s)


def open_sources(
    paths: Sequence[Path],
    stack: ExitStack,
    run: int | None = None,
    time_range_s: TimeRange | None = None,
) -> Recording:
    """All but a recording become one in memory. An unpacked one lasts only as long as `stack`."""
    from specprof.analysis.observe.runs import numbered_run
    from specprof.recording.excerpts import excerpt_of

    _check_named_once(paths)
    with ExitStack() as temporary:
        inputs = Inputs(paths, temporary)
        place, name = _read_best(inputs)
        is_copy = isinstance(place, Path) and place.parent == inputs.copies.folder
        if is_copy:
            stack.enter_context(temporary.pop_all())
    with progress("reading the recording") as advance:
        try:
            recording = open_recording(place, advance, name)
        except SpecprofError as error:
            if is_copy:
                raise SpecprofError(str(error).replace(str(place), name)) from None
            raise
        return excerpt_of(numbered_run(recording, run), time_range_s)


def open_each_source(paths: Sequence[Path], stack: ExitStack) -> list[Recording]:
    """For runs of several servers: each recording by itself, and then all the texts as one."""
    _check_named_once(paths)
    inputs = Inputs(paths, stack)
    named_paths = {each.path.resolve() for each in inputs.named if each.path}
    every = [each for group in inputs.found_groups() for each in group]
    found = [each for each in every if not (each.path and each.path.resolve() in named_paths)]
    if trace := next((each for each in inputs.named if each.content == Content.TRACE), None):
        raise SpecprofError(
            f"{trace.name} is a profiler's trace, which does not count the accepted tokens. Give "
            "the server's log, a recording or a benchmark's result."
        )
    stored = [each for each in (*inputs.named, *found) if each.content == Content.RECORDING]
    recordings = [
        open_recording(_as_recording([inputs.unpacked(each)]), name=each.name) for each in stored
    ]
    read = [each for each in every if each.content == Content.RECORDING or each not in found]
    if any(each.facts.client for each in recordings):  # so `tune` made these runs
        own_logs = [each for each in found if Path(each.name).parent.name == SERVER_LOGS]
        read, found = read + own_logs, [each for each in found if each not in own_logs]
    named = [each for each in inputs.named if each.content != Content.RECORDING]
    texts = named + [each for each in found if each.content in TEXTS]
    try:
        name = ", ".join(each.name for each in texts[:2]) + (" and others" if texts[2:] else "")
        recordings += [open_recording(_as_recording(texts), name=name)] if texts else []
        read += texts
    except OtherContent:
        if named:
            raise
    if not recordings:
        raise inputs.nothing_found()
    if left_out := inputs.left_out(read):
        say(f"specprof: not all of {', '.join(inputs.folders)} was read. {left_out}")
    return recordings


def _check_named_once(paths: Sequence[Path]) -> None:
    if len(set(paths)) < len(paths):
        raise SpecprofError("a SOURCE is named twice. Name each once.")


def open_recording(place: Place, advance: Advance | None = None, name: str = "") -> Recording:
    from specprof.session.recordings import read_recording

    recording = read_recording(place, advance=advance)
    recording.name = name or recording.name
    if recording.damaged:
        say(
            f"specprof: {recording.name} is damaged. Using the {len(recording.steps):,} steps that "
            "can still be read; the file was left unchanged."
        )
    warn_if_unfinished(recording.name, recording.facts)
    return recording


def warn_if_unfinished(name: str, facts: Facts) -> None:
    from specprof.recording.snapshot import unfinished_notice

    if notice := unfinished_notice(facts):
        say(f"specprof: in {name}, {notice}.")


def _read_best(inputs: Inputs) -> tuple[Place, str]:
    """Reads the named files, and the first group of found ones that gives something. Names it."""
    named, names = inputs.named, [*(each.name for each in inputs.named), *inputs.folders]
    groups = inputs.found_groups()
    if not inputs.folders:
        return _as_recording(list(map(inputs.unpacked, named))), ", ".join(names)
    if named:  # they decide, and what is wrong with them is the error
        groups = sorted(groups, key=lambda group: not _readers([*named, *group]))[:1]
    for group in groups:
        try:
            place = _as_recording([*map(inputs.unpacked, [*named, *group])])
        except OtherContent:
            if named:
                raise
            continue
        if left_out := inputs.left_out(group):
            say(f"specprof: not all of {', '.join(inputs.folders)} was read. {left_out}")
        return place, group[0].name if isinstance(place, Path) else ", ".join(names)
    raise inputs.nothing_found()


def _readers(sources: Sequence[NamedInput]) -> list[Reader]:
    contents = {source.content for source in sources}
    readers = [reader for reader, takes in READERS.items() if contents <= takes]
    return readers[:1] if any(source.piped for source in sources) else readers  # no second try


def _as_recording(sources: Sequence[NamedInput]) -> Place:
    from specprof.collectors.traces.nsight.database import is_export

    if any(
        each.content == Content.RECORDING and each.path and is_export(each.path) for each in sources
    ):
        return _written(*_nsight_exports(sources), sources[0].name)
    complaints = []
    for reader in _readers(sources):
        try:
            return _written(*reader(sources), sources[0].name)
        except OtherContent as complaint:
            complaints.append(complaint)
    recordings = [source for source in sources if source.content == Content.RECORDING]
    if recordings and len(sources) == 1:
        assert recordings[0].path
        return recordings[0].path  # with no need of a writable folder
    if recordings:
        raise SpecprofError(
            f"{recordings[0].name} is a recording, and cannot be read together with other files. "
            "Name either one recording, or the logs or traces of one run."
        )
    if complaints:
        raise complaints[0]
    text = next(source for source in sources if source.content in (Content.TEXT, Content.BLANK))
    raise SpecprofError(
        f"{text.name} is not a torch profiler trace, and a log cannot be read together with "
        "traces. Name either."
    )


@contextmanager
def _in_turn(sources: Sequence[NamedInput]) -> Iterator[Iterator[UserFile]]:
    """Each file is open until the next is taken. One that the reader refuses is named by kind."""
    latest: list[UserFile] = []

    def files() -> Generator[UserFile, None, None]:
        for source in sources:
            with source.opened() as file:
                latest[:] = [file]
                yield file

    try:
        with closing(files()) as each_file:
            yield each_file
    except OtherContent as complaint:
        kind = latest[0].kind() if latest else None
        if kind is None or kind in (file_kinds.LOG, file_kinds.TRACE) or latest[0].was_found:
            raise
        raise OtherContent(kind.message(latest[0].name, str(complaint))) from None


def _written(tables: Tables, facts: Facts, name: str) -> Place:
    from specprof.recording.stores import MemoryStore
    from specprof.recording.writer import Writer

    with closing(Writer(MemoryStore(Path(name), None))) as writer:
        writer.append(tables, facts)
    return writer.store
