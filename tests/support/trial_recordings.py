"""Recordings of a trial whose true figures are known."""

import random
from dataclasses import replace

from specprof.collectors.channel.messages import TrialLabel
from specprof.collectors.probe.trial.plan import Plan
from tests.support.recordings import Step, write_recording

LONGEST = 4


def steady(length):
    """Half of each draft is accepted. A plain step takes 10 ms, and each drafted token 1 more."""
    return Step(
        draft_ms=0.1 * length,
        verify_ms=9.6 + 0.9 * length,
        transfer_ms=0,
        drafted=length,
        accepted=length // 2,
    )


def trial_steps(step_at=steady, rounds=30, lacks_graph=(), tokens_a_request=200):
    """`step_at(length)` gives a step that verifies so many tokens."""
    plan, verified, steps, delivered = Plan(LONGEST, rounds, seed=0), LONGEST, [], 0
    while not plan.is_complete:
        chosen = plan.next_length()
        drafted = LONGEST if chosen is None else chosen
        label = plan.took_step(chosen is not None, drafted, LONGEST, drafted in lacks_graph)
        step = replace(step_at(verified), first_request=1000 * (delivered // tokens_a_request))
        steps.append(replace(step, trial=label and TrialLabel(*label)))
        verified, delivered = drafted, delivered + 1 + step.accepted
    return steps


def easy_and_hard_text(tokens_a_passage):
    """By turns, one passage accepts every draft and the next none. Gives `step_at`."""
    chance, delivered = random.Random(0), 0

    def step_at(length):
        nonlocal delivered
        is_easy = delivered // tokens_a_passage % 2
        accepted = length if is_easy else 0
        delivered += 1 + accepted
        return replace(steady(length), accepted=accepted, host_ms=0.1 + 0.2 * chance.random())

    return step_at


def write_trial(path, steps, **facts):
    told = {"lengths": [0, 1, 2, LONGEST], "ended": ""} | facts.pop("trial", {})
    described = {"ranks": 1, "draft_depth": LONGEST, "trial": told} | facts
    return write_recording(path, steps, **described)
