"""What a trial of draft lengths shows, as sentences."""

from __future__ import annotations

from collections.abc import Iterator

from specprof.analysis.diagnose.doubts import times_longer
from specprof.analysis.measure.against_plain.speedup import pays
from specprof.analysis.measure.trial import Arm, Handicap, Trial
from specprof.explain.advice.trial import flags_for_exact_arms
from specprof.explain.figures import in_prose
from specprof.explain.names import listed
from specprof.model.commands import DEFAULT_TRIAL_ROUNDS, MOST_TRIAL_ROUNDS
from specprof.model.facts import Facts
from specprof.model.figure import Figure, Known

HANDICAPS = {
    Handicap.LOST_GRAPH: "ran without a full CUDA graph",
    Handicap.PADDED: "had no CUDA graph of the right size, and may have been padded",
    Handicap.DRAFTED_IN_FULL: "took as long to draft as the server's own",
}
NOTICEABLE_MISSES = 0.2  # of the requests


def best_length(trial: Trial) -> str:
    """A shorter arm's win stands even where it is a lower bound. The own length's does not."""
    *shorter, own = trial.arms
    if winners := [arm for arm in shorter if pays(arm.gain)]:
        best = max(winners, key=lambda arm: arm.gain.value or 0)
        speed = f"{in_prose(best.gain)}x the speed of the server's own {own.k}"
        return f"Length {best.k} was the fastest, with {speed}."
    if all(pays(arm.gain) is False for arm in shorter):
        return f"The server's own length, {own.k}, was the fastest."
    return f"No shorter length was surely faster than the server's own {own.k}."


def cautions(trial: Trial, facts: Facts) -> Iterator[str]:
    if ended := facts.trial.get("ended"):
        yield f"It stopped early, because {ended}."
    for handicap, what in HANDICAPS.items():
        if arms := [arm for arm in trial.arms if arm.handicap is handicap]:
            yield f"{_named(arms)} {what}, so a server started that way may be faster."
    if advice := how_to_make_exact(trial, facts):
        yield advice
    if trial.missed_share.value > NOTICEABLE_MISSES:
        missed = in_prose(trial.missed_share, ".0%")
        yield f"Of the requests, {missed} were too short to meet every length."


def how_to_make_exact(trial: Trial, facts: Facts) -> str:
    handicaps = {arm.handicap for arm in trial.arms} - {None}
    if not handicaps:
        return ""
    flags = flags_for_exact_arms(facts, trial.batch.value)
    if not flags or handicaps == {Handicap.DRAFTED_IN_FULL}:
        return "`specprof tune` measures each length exactly, by starting the server at it."
    return f"To make every length exact, start the server with {listed(flags)}."


def why_no_proof(trial: Trial, speedup: Known) -> str:
    """For the verdict, where the speed-up is only an upper bound."""
    handicap = trial.arms[0].handicap
    cause = HANDICAPS[handicap] if handicap else "still drafted, for a time that was not measured"
    return (
        f"Cannot tell. It gives {in_prose(speedup)}x the speed of plain decoding, as the trial's "
        f"length 0 {cause}."
    )


def longer_trial(trial: Trial, speedup: Figure) -> str:
    """What would decide a speed-up whose interval holds 1."""
    rounds = times_longer(speedup) * trial.rounds if speedup.interval else DEFAULT_TRIAL_ROUNDS
    if rounds > MOST_TRIAL_ROUNDS:
        return "use `specprof tune`"
    return f"run a trial with --trial-rounds {rounds}"


def _named(arms: list[Arm]) -> str:
    return f"Length{'s' * (len(arms) > 1)} {listed([str(arm.k) for arm in arms])}"
