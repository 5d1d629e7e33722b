"""A lookup's tokens a step at other lengths, against an exact replay of this project's own text."""

import re

import numpy as np

from specprof.analysis.predict.lengths.forecast import forecast, summary
from specprof.analysis.predict.lengths.run import Run, Server
from specprof.analysis.predict.lengths.tokens import acceptance_for, tokens_at
from specprof.analysis.replay.earnings import replay_traffic
from specprof.analysis.replay.ngram_lookup import LookupRule, NgramSizes
from specprof.model.traffic import Traffic
from tests.support.paths import ROOT

TEXTS = ("docs/**/*.md", "specprof/**/*.py", "tests/golden/expected/samples/*.txt")
SIZES = (NgramSizes(1, 3), NgramSizes(2, 4), NgramSizes(5, 5))
LENGTHS = range(1, 9)


def lookup_errors():
    """For each prediction: the forecast's error, one rate's, and whether the range held."""
    for pattern in TEXTS:
        traffic = _second_halves(sorted(ROOT.glob(pattern)))
        replay = replay_traffic(traffic, LookupRule(takes_latest=False, pads=False), SIZES, LENGTHS)
        for sizes in SIZES:
            own = [each for each in replay.outcomes if each.sizes == sizes and not each.is_shared]
            for given in own:
                yield from _errors(given, [each for each in own if each is not given])


def _errors(given, others):
    k, tokens, share = given.draft_length, given.tokens_per_step, given.coverage
    run = Run(k, 1.0, tokens, with_draft=share, coverage=share)
    found = forecast([run], Server(only_looks_up=True))
    for other in others:
        ours = summary(found.tokens_per_step[:, found.lengths.index(other.draft_length)])
        theirs, truth = (
            tokens_at(acceptance_for(tokens, k), other.draft_length),
            other.tokens_per_step,
        )
        is_held = ours.interval[0] <= truth <= ours.interval[1]
        yield abs(ours.value / truth - 1), abs(theirs / truth - 1), is_held


def _second_halves(paths):
    """Each file is a request whose first half is the prompt. A word or a sign is a token."""
    texts = [re.findall(r"\w+|\S", path.read_text())[:4000] for path in paths]
    sizes = np.array([len(text) for text in texts if len(text) > 1], np.int32)
    tokens = np.unique(
        [word for text in texts if len(text) > 1 for word in text], return_inverse=True
    )
    ends = sizes.cumsum(dtype=np.int32)
    return Traffic(tokens[1].astype(np.int32), ends, ends - sizes // 2, ends)
