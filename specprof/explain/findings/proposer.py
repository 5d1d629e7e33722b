"""Too few drafted tokens are accepted."""

from __future__ import annotations

from specprof.explain.figures import UNDER_HEADING, shown
from specprof.analysis.predict.pricing import WhatIf
from specprof.analysis.report import Report
from specprof.explain.advice.case import Case
from specprof.explain.finding import PricedCause, WhatIfWords, in_compare


def _words(report: Report, price: WhatIf) -> WhatIfWords:
    assumption = f"a drafter at {price.basis['good_tokens'].value:.2f} tokens a step"
    if "assumed_step_ms" in price.basis:
        assumption += " and today's step time"
    evidence = shown(price.basis["todays_tokens"], ".2f", " tokens a step", UNDER_HEADING)
    if (coverage := report.acceptance.coverage.value) is not None:
        evidence += f", with a real draft in {coverage:.0%} of steps"
    return WhatIfWords("the proposer", assumption, evidence)


PROPOSER = PricedCause(
    name="proposer",
    words=_words,
    advice={
        Case(when=lambda s: s.only_looks_up): (
            "Use a trained drafter, such as an EAGLE-3 head, if the engine and model have one."
        ),
        Case(): (
            "Use a drafter that was trained on traffic like yours, with the same chat template."
        ),
        Case(place=3, when=lambda s: s.lookup): (
            "Lookup helps only where the output repeats earlier text, which "
            "`specprof replay TRAFFIC` shows."
        ),
        Case(place=3): (
            "If the output often copies the prompt, see what n-gram lookup would earn with "
            "`specprof replay TRAFFIC`."
        ),
    },
    confirm=in_compare("tokens per step should rise by a larger share than the step time"),
)
