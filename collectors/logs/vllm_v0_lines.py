"""The speculation lines of vLLM's V0 engine, and of its earliest V1. V0's counts are cumulative."""

from __future__ import annotations

from specprof.collectors.logs.kinds import Kind
from specprof.collectors.logs.runs import Run, Runs
from specprof.collectors.logs.single import Line, Reader
from specprof.collectors.windows import Window

NS_PER_MS = 1e6
NO_STEPS = "V0's log does not count the steps without a draft; use `specprof attach --url`"


class V0Reader(Reader):
    engine = "vllm"

    def __init__(self, runs: Runs, origin: float) -> None:
        super().__init__(runs, origin)
        self._totals = (0, 0, 0)  # the depth, drafted and emitted
        self._timed_steps, self._sums_ms = 0, [0.0, 0.0, 0.0]

    def take(self, line: Line) -> None:
        if line.kind == Kind.V0_TIMES:
            times_ms = [line.number(name) for name in ("token_ms", "verify_ms", "sample_ms")]
            if None not in times_ms:
                self._current(line).speculates = True
                self._timed_steps += 1
                self._sums_ms = [a + (b or 0) for a, b in zip(self._sums_ms, times_ms, strict=True)]
            return
        depth, drafted, emitted = map(line.integer, ("depth", "drafted", "emitted"))
        if depth and drafted is not None and emitted is not None:
            self._take_totals(line, depth, drafted, emitted)
        elif depth is None and drafted and "accepted" in line.values:
            run = self._current(line)
            run.speculates = True
            run.absent["accept_length"] = "these lines give neither the drafts nor their length"
            run.add(Window(at_ns=line.at_ns, drafted=drafted, accepted=line.integer("accepted")))

    def _take_totals(self, line: Line, depth: int, drafted: int, emitted: int) -> None:
        if self._totals[0] not in (0, depth) or drafted < self._totals[1]:
            self.end_run()
        run, (_, drafted_before, emitted_before) = self._current(line), self._totals
        run.speculates, run.facts["draft_depth"] = True, depth
        self._totals, drafts = (depth, drafted, emitted), (drafted - drafted_before) / depth
        if drafts:
            # Its own count of accepted tokens includes those after a rejection.
            accepted = max(emitted - emitted_before - drafts, 0)
            run.add(
                Window(at_ns=line.at_ns, drafts=drafts, drafted=drafts * depth, accepted=accepted)
            )

    def end_run(self) -> None:
        if self.run is not None:
            self.run.absent |= dict.fromkeys(("step_ms", "tokens_per_step"), NO_STEPS)
            if self._timed_steps:
                self._add_times(self.run)
        self._totals, self._timed_steps, self._sums_ms = (0, 0, 0), 0, [0.0, 0.0, 0.0]
        super().end_run()

    def _add_times(self, run: Run) -> None:
        """Its "scoring" is the target's forward pass, and its "verification" only the sampler."""
        token_ns, verify_ns, sample_ns = (
            ms * NS_PER_MS / self._timed_steps for ms in self._sums_ms
        )
        depth = self._totals[0]
        if not depth:
            run.absent["draft"] = (
                f"drafting took {token_ns / NS_PER_MS:.2f} ms a draft token, and the draft length "
                "is missing; add a `Speculative metrics` line"
            )
        run.add(Window(draft_ns=token_ns * depth or None, verify_ns=verify_ns, sample_ns=sample_ns))
