"""What vLLM's steps are counted as, from the probe's copies."""

from types import SimpleNamespace as Bag

import numpy as np
import pytest

from specprof.collectors.engines.vllm.counts import COUNTS_OTHERWISE, tally
from specprof.collectors.engines.vllm.probe import ResultCopier
from specprof.records import ABSENT, StepKind
from tests.support.copying import Copying, shape_of

RUNNING, PREEMPTED, ABORTED = "running", "preempted", "aborted"
PROMPT = 10


class Request:
    def __init__(self, status=RUNNING, generated=5, stale=0, drops_stale=True):
        self.status = status
        self.num_stale_output_tokens, self.drop_stale_output = stale, drops_stale
        self._all_token_ids, self._output_token_ids = [1] * (PROMPT + generated), [1] * generated

    def is_finished(self):
        return self.status == ABORTED


def count(core, requests, tokens, slots, sampled, method="eagle", **rest):
    """A request keeps all that was `sampled` for it, unless `kept` says otherwise."""
    scheduled = Bag(
        num_scheduled_tokens=tokens,
        total_num_scheduled_tokens=sum(tokens.values()),
        scheduled_spec_decode_tokens=slots,
        scheduled_cached_reqs=Bag(num_computed_tokens=[]),
        num_invalid_spec_tokens=rest.get("invalid"),
    )
    output = Bag(
        req_ids=list(sampled),
        sampled_token_ids=list(sampled.values()),
        num_drafted_tokens_per_req=rest.get("proposed"),
    )
    scheduler = Bag(requests=requests, has_unfinished_requests=bool, **rest.get("scheduler", {}))
    copying = Copying(core, tally, method)
    copier = ResultCopier(copying.steps, scheduler)
    carried = copier.before(scheduled, output)
    for name in requests.keys() & sampled.keys():
        requests[name]._output_token_ids += [1] * rest.get("kept", {}).get(name, len(sampled[name]))
    copier.after(rest.get("outputs", {}), carried)
    return copying.counted()


def count_one(core, request=None, slots=(7, 7, 7), sampled=(1, 1), **rest):
    """Of a request that verifies its `slots`."""
    by_id = (request or Request(), 1 + len(slots), list(slots), sampled)
    return count(core, *({"a": each} for each in by_id), **rest)


def test_finished_gone_and_prefilling_requests_have_no_row_among_those_that_decode(core):
    requests = {
        "first": Request(),
        "aborted": Request(ABORTED),
        "preempted": Request(PREEMPTED, 2),
        "prefilling": Request(generated=0),
    }
    tokens = {"first": 4, "aborted": 4, "gone": 1, "preempted": 1, "prefilling": 10}
    slots = {"first": [7, 7, 7], "aborted": [7, 7, 7]}
    sampled = dict(zip(reversed(tokens), [[1], [1], [1], [1, 1], [1, 1, 1]], strict=True))
    stopped = {"invalid": {"first": 1}, "kept": {"first": 2}}  # a stop cuts off its third token
    counts, notice = count(core, requests, tokens, slots, sampled, **stopped)
    assert (shape_of(counts), notice) == ((StepKind.MIXED, 5, 20, 15 + 12 + 10), "")
    assert counts.requests.tolist() == [
        [hash("first"), 15, 5, 2, 2, 2, 2],
        [hash("preempted"), 12, 2, 0, 0, 0, 1],
    ]


@pytest.mark.parametrize(("generated", "tokens"), [(0, PROMPT), (0, 1), (5, 9)])
def test_a_prompt_and_its_recomputing_are_prefills(core, generated, tokens):
    counts, _ = count(core, {"a": Request(generated=generated)}, {"a": tokens}, {}, {"a": [1]})
    assert shape_of(counts) == (StepKind.PREFILL, 1, tokens, PROMPT + generated)
    assert counts.requests.size == 0


# Each row has drafted, real_drafted, accepted and delivered.
DECODES = {
    "ordinary": ({}, [[3, 3, 1, 2]]),
    "no drafts": ({"slots": [], "sampled": [1]}, [[0, 0, 0, 1]]),
    "an array": ({"sampled": np.ones(4, int)}, [[3, 3, 3, 4]]),
    "unsampled": ({"sampled": []}, []),
    "invalid": ({"invalid": {"a": 1}}, [[2, 2, 1, 2]]),
    "proposed": ({"proposed": [1]}, [[1, 1, 1, 2]]),
    "placeholders": ({"slots": [-1, -1]}, [[2, 2, 1, 2]]),
    "lookup": ({"method": "ngram"}, [[3, 3, 1, 2]]),
    "lookup, placeholders": ({"method": "suffix", "slots": [-1, -1]}, [[2, ABSENT, 1, 2]]),
    "lookup on the GPU": ({"method": "ngram_gpu"}, [[3, ABSENT, 1, 2]]),
    "lookup, proposed": ({"method": "ngram", "proposed": [2]}, [[2, ABSENT, 1, 2]]),
    "lookup in V2": (
        {"method": "ngram", "scheduler": {"use_v2_model_runner": True}},
        [[3, ABSENT, 1, 2]],
    ),
}


@pytest.mark.parametrize(("step", "rows"), DECODES.values(), ids=DECODES)
def test_a_request_that_decodes(core, step, rows):
    counts, _ = count_one(core, **step)
    assert (counts.kind, counts.requests[:, 3:].tolist()) == (StepKind.DECODE, rows)


@pytest.mark.parametrize(("drops_stale", "rows"), [(True, 0), (False, 1)])
def test_stale_output_counts_unless_it_is_dropped(core, drops_stale, rows):
    counts, _ = count_one(core, Request(stale=1, drops_stale=drops_stale))
    assert (len(counts.requests), counts.context_tokens) == (rows, 15)


def test_the_slots_that_pad_a_new_request_are_no_real_draft(core):
    counts, _ = count_one(core, Request(generated=0))
    assert counts.requests[:, 3:].tolist() == [[3, 0, 1, 2]]


@pytest.mark.parametrize(
    ("scheduler", "queue"),
    [
        ({}, (ABSENT, ABSENT)),
        ({"waiting": [], "kv_cache_manager": Bag(usage=0.5)}, (0, ABSENT)),
        ({"waiting": [1, 2], "kv_cache_manager": Bag(usage=0.9876)}, (2, 988)),
        ({"waiting": [1, 2], "kv_cache_manager": Bag(usage=7)}, (2, ABSENT)),
        ({"waiting": [1, 2]}, (2, ABSENT)),
    ],
)
def test_the_cache_is_read_only_while_requests_wait(core, scheduler, queue):
    counts, _ = count_one(core, scheduler=scheduler)
    assert (counts.waiting, counts.kv_permille) == queue


@pytest.mark.parametrize(
    ("own", "notice"),
    [
        (Bag(num_draft_tokens=3, num_accepted_tokens=1), ""),
        (Bag(num_draft_tokens=3, num_accepted_tokens=2), COUNTS_OTHERWISE),
        (Bag(renamed=3), ""),
        (None, ""),
    ],
)
def test_the_engines_own_counts_are_a_check(core, own, notice):
    outputs = {0: Bag(scheduler_stats=Bag(spec_decoding_stats=own)), 1: Bag(scheduler_stats=None)}
    assert count_one(core, outputs=outputs)[1] == notice


@pytest.mark.parametrize(("others", "queue"), [([], 0), (["b", "c"], 2)])
def test_the_queue_is_whoever_is_known_and_not_running(core, others, queue):
    requests = {name: Request() for name in ("a", *others)}
    scheduler = {"running": ["a"], "waiting": others}
    counts, _ = count(core, requests, {"a": 1}, {}, {"a": [1]}, scheduler=scheduler)
    assert counts.waiting == queue


@pytest.mark.parametrize(
    ("running", "pause_state", "rests"), [(["a"], 0, False), (["a"], 2, True), ([], 0, True)]
)
def test_a_scheduler_rests_once_it_is_empty_or_paused(core, running, pause_state, rests):
    steps = Copying(core, tally, "eagle").steps
    steps.begin(1)
    scheduler = Bag(running=running, _pause_state=pause_state, has_unfinished_requests=bool)
    ResultCopier(steps, scheduler).after({}, None)
    assert steps.lane.is_open != rests
