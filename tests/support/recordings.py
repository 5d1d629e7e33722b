"""Recordings with known contents, made by the real assembler and writer."""

from dataclasses import dataclass, replace

import numpy as np

from specprof.collectors.assembly.assembler import Assembler
from specprof.collectors.channel.messages import Counts, Timing, TrialLabel
from specprof.model.facts import Facts
from specprof.recording.writer import Writer
from specprof.records import ABSENT, ALL_PARTS, Op, Phase, StepKind

MS = 1_000_000


@dataclass(frozen=True)
class Step:
    """Times are exclusive. Rank 0 waits twice `wait_ms` for the last rank, which works longer."""

    draft_ms: float = 0.5
    verify_ms: float = 9.0
    transfer_ms: float = 0.1
    wait_ms: float = 0.0
    sample_ms: float = 0.2
    host_ms: float = 0.2
    calls: int = 10
    drafted: int = 3
    real_drafted: int | None = None
    accepted: int = 2
    batch: int = 1
    context_tokens: int = 100
    kind: StepKind = StepKind.DECODE
    measured: int = ALL_PARTS
    catch_up_ms: float = 0.0  # the end of draft_ms
    drafters: tuple[tuple[int, ...], ...] = ()  # rows of DRAFTER_FIELDS
    late_ns: int = 0  # how long after the step's end its result is taken
    first_request: int = 0
    generated_tokens: int = 1
    waiting: int = ABSENT
    kv_permille: int = ABSENT
    graph_mode: int = ABSENT
    calls_in: Phase = Phase.VERIFY
    trial: TrialLabel | None = None
    scheduler_probe_ns: int = ABSENT
    rank_probe_ns: tuple[int, ...] = ()  # of each rank

    @property
    def step_ns(self):
        parts = (self.draft_ms, self.verify_ms, self.transfer_ms, self.wait_ms, self.sample_ms)
        return round((sum(parts) + self.host_ms) * MS)

    def counts(self, key, start_ns):
        real = self.drafted if self.real_drafted is None else self.real_drafted
        lengths = (self.context_tokens, self.generated_tokens)
        row = (*lengths, self.drafted, real, self.accepted, self.accepted + 1)
        count = 0 if self.kind == StepKind.PREFILL else self.batch
        rows = [(self.first_request + n, *row) for n in range(count)]
        rows = np.array(rows, np.int64).reshape(count, 7)
        context = max(self.batch * self.context_tokens, ABSENT)
        shape = (self.batch, self.batch * (self.drafted + 1), context)
        drafters = np.array(self.drafters, np.int64) if self.drafters else None
        previous_ns = start_ns - 1 + (self.step_ns if self.late_ns else 0)
        result_ns = previous_ns + (self.late_ns or self.step_ns)
        rest = (drafters, self.waiting, self.kv_permille, self.trial, self.scheduler_probe_ns)
        return Counts(key, result_ns, previous_ns, self.kind, *shape, rows, *rest)

    def timing(self, key, start_ns, rank, group_size=2):
        in_calls_ms = {self.calls_in: self.transfer_ms + self.wait_ms}
        verify_at = start_ns + round((self.draft_ms + in_calls_ms.get(Phase.DRAFT, 0)) * MS)
        verify_ns = round((self.verify_ms + in_calls_ms.get(Phase.VERIFY, 0)) * MS)
        catch_up_ns = round(self.catch_up_ms * MS)
        spans = [
            (Phase.DRAFT, start_ns, verify_at - start_ns - catch_up_ns),
            *[(Phase.CATCH_UP, verify_at - catch_up_ns, catch_up_ns)] * bool(catch_up_ns),
            (Phase.VERIFY, verify_at, verify_ns),
            (Phase.SAMPLE, verify_at + verify_ns, round(self.sample_ms * MS)),
        ]
        calls = self.calls if group_size > 1 else 0
        call_ns = round((self.transfer_ms + (2 * self.wait_ms if rank == 0 else 0)) * MS)
        call_ns //= max(calls, 1)
        collectives = [
            (
                Op.ALL_REDUCE,
                7,
                group_size,
                10_000,
                0,
                self.calls_in,
                verify_at + n * call_ns,
                call_ns,
            )
            for n in range(calls)
        ]
        return Timing(
            key,
            start_ns + self.step_ns,
            start_ns,
            0,
            self.measured,
            np.array(spans if self.measured else [], np.int64).reshape(-1, 3),
            np.array(collectives if self.measured == ALL_PARTS else [], np.int64).reshape(-1, 8),
            graph_mode=self.graph_mode,
            probe_ns=self.rank_probe_ns[rank] if self.rank_probe_ns else ABSENT,
        )


PLAIN = Step(draft_ms=0, drafted=0, accepted=0)
METERED = Step(scheduler_probe_ns=4000, rank_probe_ns=(6000, 10_000))  # 12 µs of 10 ms


def accepting(step, *lengths):
    return [replace(step, accepted=length) for length in lengths] * 10


def of_three_requests(steps):
    """No server is called healthy on fewer."""
    return [replace(step, first_request=3 * at // len(steps)) for at, step in enumerate(steps)]


def with_late_results(steps):
    """The host launches each step, and only then takes the result of the one before."""
    following = [*steps[1:], replace(steps[-1], verify_ms=0)]
    return [
        replace(a, measured=0, late_ns=b.step_ns) for a, b in zip(steps, following, strict=True)
    ]


def write_recording(path, steps, ranks=2, seen_ranks=None, block_steps=25, writer=None, **facts):
    described = {"engine": "toy", "method": "ngram", "draft_depth": 3, "device": "cpu", **facts}
    known = Facts(ranks=ranks, **described)
    assembler, writer = Assembler(), writer or Writer(path)
    assembler.rank_count = seen_ranks or ranks
    now_ns = 1000 * MS
    for key, step in enumerate(steps):
        assembler.add_counts(step.counts(key, now_ns))
        for rank in range(assembler.rank_count):
            assembler.add_timing(rank, step.timing(key, now_ns, rank, ranks))
        now_ns += step.step_ns
        if (key + 1) % block_steps == 0:
            writer.append(assembler.take(), known)
    writer.append(assembler.take(), known)
    writer.close()
    return path
