"""What measured drafting time adds, in the one sweep that has a trace of the same server."""

from dataclasses import replace

from benchmarks.forecast.scoring import score_from
from specprof.analysis.predict.lengths.priors import PRIORS
from tests.support import cli
from tests.support.paths import SHARED

SWEEP, LENGTH = "qwen32b-draft1.7b-one-prompt-c1", 4
TRACE = SHARED / "data/gpu-traces/vllm_h100_draft_k4.json.gz"


def drafting_scores(sweeps, has_plain):
    """Without the drafting time, and with it."""
    sweep = next(each for each in sweeps if each.name == SWEEP)
    sweep = replace(sweep, server=replace(sweep.server, drafts_token_by_token=True))
    run, traced = next(each for each in sweep.runs if each.k == LENGTH), cli.report(TRACE)
    timed = replace(run, drafting_ms=run.step_ms * traced["phase_ms"]["draft"] / traced["step_ms"])
    return [score_from(sweep, PRIORS, [each], has_plain) for each in (run, timed)]
