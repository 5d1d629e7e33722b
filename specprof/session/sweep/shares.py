"""Which prompts each concurrency gets. Where there are enough, no two get the same one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from specprof.errors import SpecprofError

# In the last round fewer requests run at once, so it should be a small part of a run.
ROUNDS, FEWEST_ROUNDS = 8, 3
REQUESTS, FEWEST_REQUESTS = 16, 6

Shares = dict[int, range]  # by concurrency


def dealt(
    prompts: int, concurrencies: Sequence[int], requests: int | None, earlier: Mapping[int, range]
) -> Shares:
    """Those in `earlier` have been run, and so stay as they are."""
    new = [each for each in concurrencies if each not in earlier]
    _check_enough(prompts, max(new, default=0), requests)
    sizes = {each: requests or max(REQUESTS, ROUNDS * each) for each in new}
    start = max((share.stop for share in earlier.values()), default=0)
    if requests is None and (wanted := sum(sizes.values())) > prompts - start:
        fewest = {each: max(FEWEST_REQUESTS, FEWEST_ROUNDS * each) for each in new}
        # Shorter runs cost less than starting the server again.
        if (spare := prompts - start - sum(fewest.values())) >= 0:
            part = spare / (wanted - sum(fewest.values()))
            sizes = {each: n + int(part * (sizes[each] - n)) for each, n in fewest.items()}
    shares = dict(earlier)
    for concurrency, size in sizes.items():
        start = start if start + size <= prompts else 0
        shares[concurrency] = range(start, min(start + size, prompts))
        start += size
    return shares


def overlap(one: range, other: range) -> bool:
    return max(one.start, other.start) < min(one.stop, other.stop)


def _check_enough(prompts: int, concurrency: int, requests: int | None) -> None:
    if requests is not None and requests < concurrency:
        raise SpecprofError(
            f"--requests {requests} cannot keep {concurrency} requests running at once. "
            "Raise it, or lower --concurrency."
        )
    if prompts < (needed := requests or concurrency):
        option = "--requests" if requests else "--concurrency"
        raise SpecprofError(
            f"the traffic has too few different prompts for {option} {needed}: it has {prompts}, "
            f"and none is sent to a server twice. Add prompts, or lower {option}."
        )
