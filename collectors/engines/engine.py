"""What an engine's registration says. Each engine's folder has one subclass, in `__init__.py`.

An engine can do more for each of these files that its folder has:

    probe.py      The adapter, which travels into a Python server, and its SIGNATURE.
    counts.py     `tally` counts a step from the numbers that probe.py has copied.
    trial.py      Changes its draft length for `attach --trial`. It travels with probe.py.
    log/          Each of its files has the lines of one format, as LOG.
    endpoints.py  POLLER reads it by its URL, and PROFILER, if any, runs its own profiler.
    spans.py      FORMAT reads the traces of that profiler.

`--help` imports every registration, and so do Ray's nodes, which have no numpy. So each of these
files is imported only when it is asked for.
"""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from enum import Enum, auto
from importlib import import_module
from importlib.util import find_spec
from pkgutil import iter_modules
from typing import TYPE_CHECKING, ClassVar, cast

from specprof.model.traits import Lookup, Parallelism, Release

if TYPE_CHECKING:
    import psutil

    from specprof.collectors.channel.copies import CopyCounter
    from specprof.collectors.collector import Collector
    from specprof.collectors.endpoints.client import Address, Reply
    from specprof.collectors.endpoints.poller import Poller
    from specprof.collectors.endpoints.profiler import Profiler
    from specprof.collectors.engines.outline import TraceFormat
    from specprof.collectors.logs.log_format import LogFormat
    from specprof.collectors.probe.declare import Signature
    from specprof.model.facts import Facts, Setting

# A development build or a release candidate does not match.
PUBLISHED = re.compile(r"v?((?:[0-9]{1,4}\.){2}[0-9]{1,4}(?:\.post[0-9]{1,4})?)(?:\+[\w.]+)?")
OWN_TEXT = Lookup(learns_from_output=True, is_shared=False)
ALL_TRAFFIC = Lookup(learns_from_output=True, is_shared=True)


class Hint(Enum):
    """A place in a general message for the engines to which it applies."""

    NEEDS_PID = auto()  # only its libraries show it
    NEEDS_WAKE = auto()  # its main thread never runs Python
    SCHEDULER_PROCESS = auto()  # where that is not a rank
    TOKEN_IDS = auto()  # how to get them in its replies


class Engine:
    name: str  # of its folder, and in recordings
    title: str  # for people
    hints: ClassVar[Mapping[Hint, str]] = {}
    takes_trace_folder = False  # its profiler can be told where to write
    # For `replay --lookup`: the arguments of the `LookupRule` by which each of its lookups goes.
    replay_rules: ClassVar[Mapping[str, Mapping[str, bool]]] = {}

    # What its own words mean, where they are not those in registry.py. Methods are spelled
    # as in `Traits.methods`.
    lookups: ClassVar[Mapping[str, Lookup]] = {}  # by method, where every release has it so
    gpu_lookups: tuple[str, ...] = ()  # the methods that look up with kernels
    token_by_token_methods: tuple[str, ...] = ()
    catch_up_graphs = 1
    counts_by_request = False  # as in `Traits`
    draft_model_methods: tuple[str, ...] = ()
    usual_activation_bytes: int | None = None  # where it narrows a float32 model by default

    def release(self, version: str) -> Release | None:
        found = PUBLISHED.fullmatch(version)
        return tuple(map(int, re.findall("[0-9]+", found[1]))) if found else None

    def parallelism(self, settings: Mapping[str, Setting]) -> Parallelism:
        return Parallelism()

    def verified_tokens(self, facts: Facts) -> int | None:
        return facts.draft_depth + 1 if facts.draft_depth else None

    def lookup(self, method: str, facts: Facts) -> Lookup:
        return self.lookups.get(method, Lookup())

    def refuse_polling(self, address: Address, owner: str | None, metrics: Reply | None) -> None:
        """Raises NoReply where the replies so far show a server of its own that cannot be polled.

        `owner` is from /v1/models. It is asked before /metrics, and again if that has no counters.
        """

    def log_formats(self) -> list[LogFormat]:
        folder = self._from_file("log", "__path__")
        files = (each.name for each in iter_modules(cast("list[str]", folder or [])))
        formats = (self._from_file(f"log.{file}", "LOG") for file in files)
        return cast("list[LogFormat]", list(filter(None, formats)))

    def poller(self) -> type[Poller] | None:
        return cast("type[Poller] | None", self._from_file("endpoints", "POLLER"))

    def profiler(self) -> type[Profiler] | None:
        return cast("type[Profiler] | None", self._from_file("endpoints", "PROFILER"))

    def trace_format(self) -> TraceFormat | None:
        return cast("TraceFormat | None", self._from_file("spans", "FORMAT"))

    @property
    def takes_trial(self) -> bool:
        return find_spec(f"{type(self).__module__}.trial") is not None

    def _from_file(self, file: str, name: str) -> object:
        """None where its folder lacks that file, or the file that name."""
        module = f"{type(self).__module__}.{file}"
        return getattr(import_module(module), name, None) if find_spec(module) else None


class PythonEngine(Engine):
    """The probe enters its processes, with the adapter in the folder's probe.py."""

    commands: tuple[str, ...] = ()  # the programs that start it, which a message may show
    # Ranks that Ray runs past the probe's hooks: their title, and the notice about them.
    unhookable_title = unhookable_notice = ""

    @property
    def signature(self) -> Signature:
        return cast("Signature", self._from_file("probe", "SIGNATURE"))

    def counter(self) -> CopyCounter | None:
        return cast("CopyCounter | None", self._from_file("counts", "tally"))


class NativeEngine(Engine, ABC):
    """No code enters it. Its one process is watched from outside, through uprobes."""

    @abstractmethod
    def is_server(self, process: psutil.Process) -> bool:
        """This is asked of every process of the machine."""

    @abstractmethod
    def attach(self, process: psutil.Process) -> Collector: ...

    @abstractmethod
    def examine(self, process: psutil.Process) -> tuple[str, dict[str, str]]:
        """For `doctor`: its device, and the parts that would be absent, each with its reason.

        It only reads. Raises SpecprofError where attaching would fail.
        """


def count_in(settings: Mapping[str, Setting], name: str) -> int:
    """1 where it is not stated, or makes no sense."""
    value = settings.get(name)
    return value if type(value) is int and value > 0 else 1


def cached_lookup(facts: Facts, *names: str) -> Lookup:
    """One that keeps a cache across requests, unless one of these settings is zero or false."""
    values = [facts.settings[name] for name in names if name in facts.settings]
    return Lookup(learns_from_output=True, is_shared=all(values) if values else None)
