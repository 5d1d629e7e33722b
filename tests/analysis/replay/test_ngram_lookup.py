"""The vectorised simulation, against a loop that takes one step at a time."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from specprof.analysis.replay.earnings import replay_traffic
from specprof.analysis.replay.ngram_lookup import LookupRule, NgramSizes, steps_taken
from specprof.commands.replay import MOST_DRAFT
from specprof.model.traffic import Traffic

EARLIEST, LATEST_PADDED = LookupRule(False, False), LookupRule(True, True)


def traffic_of(sequences):
    """Each sequence is pieces of context and completion in turn."""
    tokens, sequence_ends, starts, ends = [], [], [], []
    for pieces in sequences:
        for context, completion in zip(pieces[::2], pieces[1::2], strict=True):
            starts.append(len(tokens) + len(context))
            tokens += context + completion
            ends.append(len(tokens))
        sequence_ends.append(len(tokens))
    return Traffic(*(np.array(each, np.int32) for each in (tokens, sequence_ends, starts, ends)))


def looked_up(known, earlier, rule, sizes):
    def continuations(text, ngram):
        size = len(ngram)
        return [text[at:] for at in range(size, len(text)) if text[at - size : at] == ngram]

    for size in range(min(sizes.most, len(known)), sizes.least - 1, -1):
        if own := continuations(known, known[-size:]):
            return own[-1 if rule.takes_latest else 0]
        if others := [each for text in earlier for each in continuations(text, known[-size:])]:
            return others[-1]
    return []


def step_by_step(sequences, rule, sizes, draft_length, is_shared):
    counts, earlier = Counter(), []
    for pieces in sequences:
        known = []
        for context, completion in zip(pieces[::2], pieces[1::2], strict=True):
            known, rest = known + context + completion[:1], completion[1:]
            while rest:
                draft = looked_up(known, earlier, rule, sizes)[:draft_length]
                counts.update(request_steps=1, covered_steps=bool(draft))
                if rule.pads:
                    draft += known[-1:] * (draft_length - len(draft))
                right = 0
                while right < min(len(draft), len(rest)) and draft[right] == rest[right]:
                    right += 1
                counts.update(drafts=bool(draft), drafted=len(draft), accepted=right)
                counts.update(drafted_past_end=(len(draft) - right) * (right == len(rest)))
                known, rest = known + rest[: right + 1], rest[right + 1 :]
        earlier += [known] * is_shared
    return counts


piece = st.lists(st.sampled_from([0, 1, 2**31 - 1]), max_size=20)
sequence = st.lists(st.tuples(piece, piece), min_size=1, max_size=2).map(
    lambda turns: [each for turn in turns for each in turn]
)
sizes = st.lists(st.integers(1, 5), min_size=2, max_size=2).map(
    lambda pair: NgramSizes(*sorted(pair))
)


@pytest.mark.lengthy
@pytest.mark.parametrize("rule", [EARLIEST, LATEST_PADDED])
@settings(max_examples=60)
@given(st.lists(sequence, max_size=4), st.lists(sizes, min_size=1, max_size=2), st.integers(2, 7))
def test_it_counts_what_a_loop_counts(rule, sequences, all_sizes, draft_length):
    sequences = [*sequences, [[], [0, 1, 0, 1]]]
    replay = replay_traffic(traffic_of(sequences), rule, all_sizes, [1, draft_length])
    assert len(replay.outcomes) == 4 * len(all_sizes)
    for each in replay.outcomes:
        expected = step_by_step(sequences, rule, each.sizes, each.draft_length, each.is_shared)
        assert {name: getattr(each, name) for name in expected} == expected


@given(st.lists(st.integers(1, 12), min_size=1, max_size=120))
def test_the_steps_taken_are_those_of_a_walk(wanted):
    advances = [min(each, len(wanted) - index) for index, each in enumerate(wanted)]
    walk = [0]
    while (following := walk[-1] + advances[walk[-1]]) < len(advances):
        walk.append(following)
    assert steps_taken(np.array(advances, np.uint8)).tolist() == walk


def test_a_request_warms_up_once_it_repeats_itself():
    traffic = traffic_of([[[], [*range(32), *range(32)]]])
    own, _ = replay_traffic(traffic, EARLIEST, [NgramSizes(1, 1)], [3]).outcomes
    assert own.by_token[:2] == [(1, 16, 15, 0, 1), (17, 32, 16, 0, 1)]
    # Token 33 has no draft. Eight drafts of three follow, and their bonus tokens.
    assert own.by_token[2:] == [(33, 64, 9, 8 / 9, 1 + 24 / 9)]


def test_a_shared_cache_warms_up_with_the_second_request():
    traffic = traffic_of([[[99], list(range(9))]] * 3)
    own, shared = replay_traffic(traffic, EARLIEST, [NgramSizes(2, 2)], [3]).outcomes
    assert own.by_request == [(1, 1, 8, 0, 1), (2, 2, 8, 0, 1), (3, 3, 8, 0, 1)]
    assert shared.by_request == [(1, 1, 8, 0, 1), (2, 2, 2, 1, 4), (3, 3, 2, 1, 4)]


@pytest.mark.parametrize("rule", [EARLIEST, LATEST_PADDED])
def test_the_longest_drafts_in_a_long_request(rule):
    sequences = [[[], [*range(100)] * 4 + [7] * 200]] * 2
    for each in replay_traffic(
        traffic_of(sequences), rule, [NgramSizes(1, 2)], [MOST_DRAFT]
    ).outcomes:
        expected = step_by_step(sequences, rule, each.sizes, MOST_DRAFT, each.is_shared)
        assert {name: getattr(each, name) for name in expected} == expected
