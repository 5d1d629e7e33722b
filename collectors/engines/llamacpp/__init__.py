"""llama.cpp's server. Uprobes watch it from outside, and its endpoints and logs can be read."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, ClassVar

from specprof.collectors.engines.engine import ALL_TRAFFIC, OWN_TEXT, NativeEngine
from specprof.model.traits import Lookup, Release

if TYPE_CHECKING:
    import psutil

    from specprof.collectors.collector import Collector
    from specprof.model.facts import Facts

BUILD = re.compile(r"b?([0-9]{1,6})(?: \(([0-9a-f]{7})[0-9a-f]*\))?")
# conda-forge's llama.cpp counts the commits of its recipe, so it calls itself build 1 or 181.
BUILD_BY_COMMIT = {"23b5058": 7423, "e351281": 7880, "2143fe1": 8646, "3c585b3": 9222}
READ_BUILDS = range(7423, 9223)


class LlamaCpp(NativeEngine):
    name, title = "llamacpp", "llama.cpp"

    lookups: ClassVar = {
        "ngram-simple": OWN_TEXT,
        "ngram-map-k": OWN_TEXT,
        "ngram-map-k4v": OWN_TEXT,
        "ngram-mod": ALL_TRAFFIC,
    }
    token_by_token_methods = ("draft-simple",)
    counts_by_request = True

    def release(self, version: str) -> Release | None:
        found = BUILD.fullmatch(version)
        return (BUILD_BY_COMMIT.get(found[2], int(found[1])),) if found else None

    def lookup(self, method: str, facts: Facts) -> Lookup:
        if method != "ngram-cache":
            return super().lookup(method, facts)
        # It counts n-grams only within each step's new tokens, and most steps have just one.
        # Some build after those that were read put that right.
        build = self.release(facts.version or "")
        was_read = build is not None and build[0] in READ_BUILDS
        return Lookup(learns_from_output=False if was_read else None, is_shared=True)

    def is_server(self, process: psutil.Process) -> bool:
        from specprof.collectors.engines.llamacpp.options import is_server

        return is_server(process)

    def attach(self, process: psutil.Process) -> Collector:
        from specprof.collectors.engines.llamacpp.uprobes.collector import UprobeCollector

        return UprobeCollector(process)

    def examine(self, process: psutil.Process) -> tuple[str, dict[str, str]]:
        from specprof.collectors.engines.llamacpp.uprobes.examination import examine

        return examine(process)
