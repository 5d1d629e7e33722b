"""Named totals: a reply's `timings` or metrics, and the summary of an engine's example."""

from __future__ import annotations

import re

import numpy as np

from specprof.collectors.engines.llamacpp.log_lines import NS_PER_MS, ONE_AT_A_TIME
from specprof.collectors.logs.kinds import Kind
from specprof.collectors.logs.runs import Run, Runs
from specprof.collectors.logs.single import Line
from specprof.collectors.windows import Window

NOT_IN_TOTALS = "these totals do not have it; use the server's log, or `specprof attach --url`"
MAYBE_CUT = (
    "the text ends with a number and no line break; if it was cut there, that number is too small"
)


class TotalsReader:
    """Of one server's lines."""

    def __init__(self, runs: Runs, origin: float) -> None:
        self._runs, self.origin = runs, origin
        self._replies: Run | None = None
        self._lines: dict[str, Line] = {}
        self._held: dict[str, Line] = {}  # the group before, which a stream's next part replaces

    def take(self, line: Line) -> None:
        if line.kind == Kind.LENGTHS:
            self.end_run()
            self._add_lengths(line, np.array(_numbers_in(line.values["lengths"]), int))
            return
        key = "seconds" if line.kind == Kind.DECODED else line.values["key"]
        if key in self._lines:
            self._end_group()
        self._lines[key] = line

    def end_run(self) -> None:
        self._end_group()
        self._add_group(self._held)
        self._held, self._replies = {}, None

    def _end_group(self) -> None:
        if not _is_same_stream(self._held, self._lines):
            self._add_group(self._held)
        self._held, self._lines = self._lines, {}

    def _add_group(self, lines: dict[str, Line]) -> None:
        lists = {k: _numbers_in(v.values.get("value") or v.values[k]) for k, v in lines.items()}
        values = {key: numbers[0] for key, numbers in lists.items() if numbers}
        for engine, read in (("llamacpp", _timings), ("llamacpp", _example), ("vllm", _drafts)):
            if (window := read(values)) is None:
                continue
            is_reply = read is _timings or "num_spec_steps" in values
            run = self._add(engine, next(iter(lines.values())), window, is_reply)
            if "total_num_output_tokens" in values:
                keys = ("counts.request_steps", "tokens_per_step", "coverage")
                run.estimated |= dict.fromkeys(keys, "the output tokens, first ones included")
            if depth := values.get("num_spec_tokens") or values.get("n_draft"):
                run.facts["draft_depth"] = int(depth)
            if window.drafts and sum(histogram := lists.get("acceptance_histogram", [])):
                run.add_positions(np.cumsum(histogram[::-1])[-2::-1], sum(histogram))
            if any("is_cut" in line.values for line in lines.values()):
                run.notices[MAYBE_CUT] = None

    def _add(self, engine: str | None, line: Line, window: Window, is_reply: bool) -> Run:
        """Replies are pooled, and each summary is a run of its own."""
        run = self._replies
        if run is None or run.is_left_out or run.engine != engine or not is_reply:
            label = line.scanned.label(line.place)
            run = self._runs.start(Run(engine, line.origin, label, line.place, line.place))
        run.last_place = line.place
        run.add(window)
        run.speculates |= bool(window.drafted or window.accepted)
        run.estimated["step_ms"] = ONE_AT_A_TIME
        keys = ("step_ms", "tokens_per_step", "accept_length")
        run.absent |= dict.fromkeys(keys, NOT_IN_TOTALS)
        self._replies = run if is_reply else None
        return run

    def _add_lengths(self, line: Line, lengths: np.ndarray) -> None:
        has_own_token = bool(lengths.min() > 0)
        accepted = lengths - has_own_token
        steps = len(accepted)
        window = Window(request_steps=steps, drafts=steps, accepted=int(accepted.sum()))
        run = self._add(None, line, window, is_reply=False)
        run.speculates = True
        run.add_positions(np.cumsum(np.bincount(accepted)[::-1])[-2::-1].astype(float), steps)
        how = "with" if has_own_token else "without"
        run.notices[f"each number is taken as one step's tokens, {how} the target's own"] = None


def _is_same_stream(earlier: dict[str, Line], later: dict[str, Line]) -> bool:
    """With `timings_per_token`, each part of a streamed reply has its totals so far."""
    keys = ("prompt_ms", "predicted_n")
    if not all(key in lines for key in keys for lines in (earlier, later)):
        return False
    before, after = (
        [_numbers_in(lines[key].values["value"]) for key in keys] for lines in (earlier, later)
    )
    return before[0] == after[0] and before[1] < after[1]


def _request(tokens: float, ms: float | None, accepted: float, drafted: float) -> Window:
    """Its first token comes from its prompt, and that time is not in `ms`."""
    steps = tokens - 1 - accepted
    return Window(
        running=1,
        request_steps=steps if steps > 0 else None,
        drafts=None if drafted else 0,
        drafted=drafted,
        accepted=accepted,
        delivered=tokens - 1,
        step_ns=ms * NS_PER_MS / steps if ms and steps > 0 else None,
    )


def _timings(values: dict[str, float]) -> Window | None:
    drafted, accepted = values.get("draft_n"), values.get("draft_n_accepted")
    if (drafted is None) != (accepted is None):
        return None
    if "predicted_n" not in values:
        return Window(drafted=drafted, accepted=accepted) if drafted else None
    ms = values.get("predicted_ms")
    return _request(values["predicted_n"], ms, accepted or 0, drafted or 0)


def _example(values: dict[str, float]) -> Window | None:
    """llama-speculative's summary."""
    if not values.keys() >= {"n_predict", "n_drafted", "n_accept"}:
        return None
    ms = values.get("seconds", 0) * 1000
    return _request(values["n_predict"], ms, values["n_accept"], values["n_drafted"])


def _drafts(values: dict[str, float]) -> Window | None:
    drafts = values.get("num_drafts", values.get("num_spec_steps"))
    accepted = values.get("num_accepted_tokens", values.get("num_accepted_draft_tokens"))
    if drafts is None or accepted is None:
        return None
    window = Window(drafts=drafts, drafted=values.get("num_draft_tokens"), accepted=accepted)
    if "total_num_output_tokens" in values:
        window.request_steps = max(values["total_num_output_tokens"] - accepted, drafts)
    return window


def _numbers_in(text: str) -> list[float]:
    return [float(number) for number in re.findall(r"\d{1,15}(?:\.\d+)?", text)]
