"""What SGLang's steps are counted as, from the probe's copies."""

from array import array
from types import SimpleNamespace as Bag

import numpy as np
import pytest

from specprof.collectors.engines.sglang.counts import OTHER_TOKENS, tally
from specprof.collectors.engines.sglang.probe import StepCopier
from specprof.records import ABSENT, StepKind
from tests.support.copying import Copying, shape_of

PROMPT, WIDTH = 10, 4


def request(name, generated=5, **state):
    lists = {"origin_input_ids": [1] * PROMPT, "output_ids": array("q", [1] * generated)}
    return Bag(**{"rid": name, "finished_reason": None, "is_retracted": False} | lists | state)


def grow(requests, tokens):
    for each, count in zip(requests, tokens, strict=False):
        each.output_ids.extend([1] * count)


class Server:
    def __init__(self, core, method="eagle", **scheduler):
        self._copying = Copying(core, tally, method or "")
        worker = Bag(speculative_num_draft_tokens=WIDTH) if method else None
        scheduler = Bag(forward_ct=0, draft_worker=worker, **scheduler)
        self._copier = StepCopier(self._copying.steps, scheduler, sees_idling=True)

    def launch(self, requests, is_decode=True, looked_up=None, early=(), **batch):
        """`early` has the tokens that each request gets inside `run_batch`."""
        mode = Bag(is_decode=lambda: is_decode, is_extend=lambda: not is_decode)
        batch = Bag(reqs=requests, forward_mode=mode, **batch)
        carried = self._copier.before_launch(batch)
        if looked_up is not None:
            self._copier.after_lookup((np.ravel(looked_up), None), None)
        grow(requests, early)
        self._copier.after_launch(result := Bag(), carried)
        return batch, result

    def take(self, launched, tokens=(), meanwhile=bool, **fields):
        batch, result = launched
        vars(result).update(fields)
        carried = self._copier.before_result(batch, result)
        grow(batch.reqs, tokens)
        meanwhile()
        self._copier.after_result(None, carried)
        return self._copying.counted()


def rows_of(counts):
    """Each has generated, drafted, real_drafted, accepted and delivered."""
    return counts.requests[:, 2:].tolist()


@pytest.mark.parametrize("name", ["num_correct_drafts_per_req_cpu", "accept_length_per_req_cpu"])
def test_finished_and_retracted_requests_ride_along_without_a_row(core, name):
    requests = [request("a", 2, finished_reason="stop"), request("b", 3, is_retracted=True)]
    server = Server(core)
    launched = server.launch([*requests, request("c")])
    counts, notice = server.take(launched, [0, 0, 3], **{name: [1, 1, 2]})
    assert (shape_of(counts), notice) == ((StepKind.DECODE, 3, 12, 12 + 13 + 15), "")
    assert counts.requests.tolist() == [[hash("c"), 15, 5, 3, 3, 2, 3]]


def test_without_speculation_nothing_is_drafted(core):
    server = Server(core, method=None)
    counts, _ = server.take(server.launch([request("a")]), [1])
    assert (counts.tokens, rows_of(counts)) == (1, [[5, 0, 0, 0, 1]])


@pytest.mark.parametrize(("riding", "kind"), [(0, StepKind.PREFILL), (1, StepKind.MIXED)])
def test_only_the_requests_that_ride_with_a_prefill_have_rows(core, riding, kind):
    server, requests = Server(core), [request("old"), request("new", 0)]
    batch = {"extend_num_tokens": 11, "decoding_reqs": requests[:riding] or None}
    counts, _ = server.take(server.launch(requests, is_decode=False, **batch), [1, 1])
    assert shape_of(counts) == (kind, 2, 11, 16 - riding + 11)
    assert rows_of(counts) == [[5, 0, 0, 0, 1]] * riding


def test_a_decode_beside_another_replicas_prefill_is_mixed(core):
    server = Server(core)
    counts, _ = server.take(server.launch([request("a")], is_extend_in_batch=True), [1])
    assert counts.kind == StepKind.MIXED


def test_tokens_that_are_handed_out_inside_the_launch_count_also_if_they_finish_it(core):
    server, only = Server(core), request("a")
    launched = server.launch([only], early=[3])
    only.finished_reason = "length"
    assert rows_of(server.take(launched)[0]) == [[5, 3, 3, 2, 3]]


def test_with_overlap_the_tokens_of_the_step_before_are_not_counted_again(core):
    server, requests = Server(core), [request("a")]
    first, second = server.launch(requests), server.launch(requests)
    assert rows_of(server.take(first, [4])[0]) == [[5, 3, 3, 3, 4]]
    assert rows_of(server.take(second, [1])[0]) == [[9, 3, 3, 0, 1]]


def test_tokens_that_were_streamed_ahead_of_the_result(core):
    server = Server(core)
    launched = server.launch([request("a", 7), request("b")])
    counts, _ = server.take(launched, emitted_accept_tokens=[[1, 1], None])
    assert rows_of(counts) == [[5, 3, 3, 1, 2]]


def test_tokens_past_a_stop_are_accepted_but_not_delivered(core):
    server, only = Server(core), request("a")
    stopped = {"finished_reason": "stop", "finished_len": 6}
    counts, notice = server.take(server.launch([only]), [4], lambda: vars(only).update(stopped))
    assert (rows_of(counts), notice) == ([[5, 3, 3, 3, 1]], "")


def test_an_adaptive_worker_has_its_width_in_the_result(core):
    server = Server(core)
    counts, _ = server.take(server.launch([request("a")]), [2], speculative_num_draft_tokens=2)
    assert (counts.tokens, rows_of(counts)) == (2, [[5, 1, 1, 1, 2]])


@pytest.mark.parametrize(
    ("looked_up", "real"),
    [([[9, 8, 7, 0], [9, 0, 0, 0], [0, 1, 1, 1]], [2, 0, 3]), (None, [ABSENT] * 3)],
)
def test_the_slots_that_a_lookup_left_empty_are_no_real_drafts(core, looked_up, real):
    server = Server(core, "ngram")
    counts, _ = server.take(server.launch([*map(request, "abc")], looked_up=looked_up), [1] * 3)
    assert rows_of(counts) == [[5, 3, each, 0, 1] for each in real]


def test_other_tokens_than_were_accepted_give_a_notice(core):
    server = Server(core)
    launched = server.launch([request("a")])
    counts, notice = server.take(launched, [4], num_correct_drafts_per_req_cpu=[1])
    assert (rows_of(counts), notice) == ([[5, 3, 3, 1, 4]], OTHER_TOKENS)


@pytest.mark.parametrize(
    ("allocator", "kv_permille"), [("TokenToKVPoolAllocator", 700), ("SeveralPools", ABSENT)]
)
def test_cached_prefixes_count_as_free_while_requests_wait(core, allocator, kv_permille):
    server = Server(
        core,
        waiting_queue=[1, 2],
        token_to_kv_pool_allocator=type(allocator, (), {"available_size": lambda _: 10})(),
        tree_cache=Bag(evictable_size=lambda: 20),
        max_total_num_tokens=100,
    )
    counts, _ = server.take(server.launch([request("a")]), [1])
    assert (counts.waiting, counts.kv_permille) == (2, kv_permille)
