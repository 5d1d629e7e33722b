"""The speculation lines of vLLM V0, whose counts are cumulative, and of the earliest V1."""

from __future__ import annotations

from specprof.collectors.engines.vllm.log.statistics import NO_LENGTH
from specprof.collectors.logs.entries import Entry
from specprof.collectors.logs.log_format import LogFormat
from specprof.collectors.logs.patterns import Line, Values
from specprof.collectors.logs.runs import LogRun
from specprof.collectors.logs.servers import Reader, Server
from specprof.collectors.windows import NS_PER_MS, Window

LOG = LogFormat("vllm")

COUNTS = Line(
    r"Speculative metrics :",
    r"speculative tokens : (?P<depth>INT) ,",
    r"accepted tokens : (?P<accepted>INT) ,",
    r"draft tokens(?: tokens)? : (?P<drafted>INT) ,",
    r"emitted tokens(?: tokens)? : (?P<emitted>INT) \.",
    needs="accepted drafted",
)
TIMES = Line(  # its "scoring" is the target's forward pass, and its "verification" only the sampler
    r"SpecDecodeWorker stage times :",
    r"proposal_tok_ms = (?P<token_ms>INT\.\d\d)",
    r"scoring_time_ms = (?P<verify_ms>INT\.\d\d)",
    r"verification_time_ms = (?P<sample_ms>INT\.\d\d)",
    needs="sample_ms",
)
NO_STEPS = "vLLM V0 does not count the steps without a draft, here or in /metrics; upgrade vLLM"


@LOG.reader(COUNTS, TIMES)
class Totals(Reader):
    def __init__(self, server: Server) -> None:
        super().__init__(server)
        self._last: Values | None = None

    def take(self, entry: Entry) -> None:
        values = entry.values
        if entry.line is TIMES:
            if None not in values.values():
                self.server.add(entry, _one_step(values)).speculates = True
        elif values["depth"] and None not in (values["drafted"], values["emitted"]):
            self._take_total(entry)
        else:  # even a line that was cut shows that the server speculates
            is_v1 = values["depth"] is None and values["drafted"] and values["accepted"] is not None
            counts = {name: values[name] for name in ("drafted", "accepted") if is_v1}
            self.server.add(entry, Window(**counts)).speculates = True

    def _take_total(self, entry: Entry) -> None:
        now, last, self._last = entry.values, self._last, entry.values
        drafted, emitted, depth = now["drafted"], now["emitted"], now["depth"]
        is_other = last is not None and (depth != last["depth"] or drafted < last["drafted"])
        if last is not None and not is_other:
            drafted, emitted = drafted - last["drafted"], emitted - last["emitted"]
        if drafts := drafted / depth:
            # V0's own count of accepted tokens includes those after a rejection.
            window = Window(drafts=drafts, drafted=drafted, accepted=max(emitted - drafts, 0))
            self.server.add(entry, window, starts_run=is_other).facts["draft_depth"] = depth

    @staticmethod
    def finish(run: LogRun) -> None:
        """Each line of times is of a single step, so one window with their means replaces them."""
        run.absent |= dict.fromkeys(("step_ms", "tokens_per_step"), NO_STEPS)
        steps = [window for window in run.windows if window.sample_ns is not None]
        run.windows = [window for window in run.windows if window.sample_ns is None]
        if run.windows:
            run.absent["accept_length"] = NO_LENGTH
        if not steps:
            return
        token_ns, verify_ns, sample_ns = (
            sum(getattr(w, name) * w.merged for w in steps) / sum(w.merged for w in steps)
            for name in ("draft_ns", "verify_ns", "sample_ns")
        )
        if not (depth := run.facts.get("draft_depth") or 0):
            run.absent["draft"] = (
                f"drafting took {token_ns / NS_PER_MS:.2f} ms a draft token, and the draft length "
                "is missing; add a `Speculative metrics` line"
            )
        run.add(Window(draft_ns=token_ns * depth or None, verify_ns=verify_ns, sample_ns=sample_ns))


def _one_step(times: Values) -> Window:
    return Window(
        draft_ns=times["token_ms"] * NS_PER_MS,  # of one token
        verify_ns=times["verify_ms"] * NS_PER_MS,
        sample_ns=times["sample_ms"] * NS_PER_MS,
    )
