"""The vLLM adapter's rows for a batch whose requests differ."""

from types import SimpleNamespace as Bag
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from specprof.collectors.engines.vllm.probe import VllmCounter
from specprof.records import StepKind

RUNNING, PREEMPTED, ABORTED = "running", "preempted", "aborted"


def request(status, generated):
    lengths = {"num_tokens": 10 + generated, "num_output_tokens": generated}
    return Bag(status=status, is_finished=lambda: status == ABORTED, **lengths)


def test_finished_gone_and_prefilling_requests_have_no_row_among_those_that_decode():
    requests = {
        "first": request(RUNNING, 5),
        "aborted": request(ABORTED, 5),
        "preempted": request(PREEMPTED, 2),
        "prefilling": request(RUNNING, 0),
    }
    tokens = {"first": 4, "aborted": 4, "gone": 1, "preempted": 1, "prefilling": 10}
    scheduled = Bag(
        num_scheduled_tokens=tokens,
        total_num_scheduled_tokens=20,
        scheduled_spec_decode_tokens={"first": [7, 7, 7], "aborted": [7, 7, 7]},
        scheduled_cached_reqs=Bag(num_computed_tokens=[]),
        num_invalid_spec_tokens={"first": 1},
    )
    output = Bag(req_ids=[*reversed(tokens)], sampled_token_ids=[[1], [1], [1], [1, 1], [1, 1, 1]])
    steps = mock.Mock(facts={"method": "eagle"})
    counter = VllmCounter(steps, Bag(requests=requests, has_unfinished_requests=lambda: True))

    carried = counter.before(scheduled, output)
    requests["first"].num_output_tokens += 2  # a stop cuts off its third token
    requests["preempted"].num_output_tokens += 1
    counter.after({}, carried)

    rows = [hash("first"), 15, 5, 2, 2, 2, 2, hash("preempted"), 12, 2, 0, 0, 0, 1]
    steps.count.assert_called_once_with(mock.ANY, StepKind.MIXED, 5, 20, 15 + 12 + 10, rows)


class Request:
    drop_stale_output = True

    def __init__(self, status=RUNNING, generated=5, stale=0):
        self.status, self.num_stale_output_tokens = status, stale
        self._all_token_ids, self._output_token_ids = [1] * (10 + generated), [1] * generated
        self.num_tokens, self.num_output_tokens = 10 + generated, generated

    def is_finished(self):
        return self.status == ABORTED


ODDITIES = {
    "none": lambda step: None,
    "gone": lambda step: step.requests.pop(step.odd),
    "aborted": lambda step: step.requests.update({step.odd: Request(ABORTED)}),
    "new": lambda step: step.requests.update({step.odd: Request(generated=0)}),
    "stale": lambda step: step.requests.update({step.odd: Request(stale=1)}),
    "prefill": lambda step: step.tokens.update({step.odd: 9}),
    "unsampled": lambda step: step.sampled.update({step.odd: []}),
    "invalid": lambda step: step.invalid.update({step.odd: 1}),
    "proposed": lambda step: step.proposed.extend([1] * len(step.tokens)),
}


@pytest.mark.parametrize("oddity", ODDITIES)
@settings(max_examples=30)
@given(
    slots=st.lists(st.lists(st.sampled_from([-1, 7]), max_size=3), min_size=1, max_size=6),
    method=st.sampled_from(["eagle", "ngram", "ngram_gpu"]),
    random=st.randoms(),
)
def test_reading_by_column_gives_the_same_rows_or_declines(oddity, slots, method, random):
    slots = {f"id-{number}": each for number, each in enumerate(slots)}
    step = Bag(
        odd=random.choice(list(slots)),
        requests={name: Request(generated=random.randint(1, 9)) for name in slots},
        tokens={name: 1 + len(each) for name, each in slots.items()},
        sampled={name: [1] * random.randint(1, 1 + len(each)) for name, each in slots.items()},
        invalid={},
        proposed=[],
    )
    ODDITIES[oddity](step)
    scheduled = Bag(
        num_scheduled_tokens=step.tokens,
        total_num_scheduled_tokens=sum(step.tokens.values()),
        scheduled_spec_decode_tokens={name: each for name, each in slots.items() if each},
        num_invalid_spec_tokens=step.invalid,
    )
    output = Bag(
        req_ids=list(slots),
        sampled_token_ids=list(step.sampled.values()),
        num_drafted_tokens_per_req=step.proposed,
    )
    counter = VllmCounter(mock.Mock(facts={"method": method}), Bag(requests=step.requests))
    expected = counter._read(scheduled, output) if oddity == "none" else None
    assert counter._read_steady(scheduled, output) == expected
