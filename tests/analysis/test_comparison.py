"""`compare` and `report --markdown`."""

import json
import random
from dataclasses import replace
from itertools import pairwise

import pytest
from markdown_it import MarkdownIt

from specprof.analysis.comparison import compare
from specprof.analysis.comparison.like_load import direction
from specprof.analysis.report import analyse
from specprof.explain.comparison import comparison_summary
from specprof.records import ALL_PARTS, Part
from specprof.reports.report import as_markdown
from tests.support import cli
from tests.support.recordings import PLAIN, Step


def noisy(step, seed, count=120):
    generator = random.Random(seed)
    return [
        replace(
            step, accepted=generator.randint(0, 3), verify_ms=generator.gauss(step.verify_ms, 1)
        )
        for _ in range(count)
    ]


def test_the_shares_add_up_to_the_change(recorded):
    a = recorded([Step(accepted=1, transfer_ms=10.1)] * 30)
    faster = Step(accepted=2, draft_ms=2.5)
    b = recorded([faster] * 30 + [replace(faster, batch=3)] * 30, method="eagle3")
    result = cli.run("compare", a.path, b.path, "--json")
    found = json.loads(result.stdout)
    assert [found["tokens_per_s"][side] for side in "ab"] == pytest.approx([100, 500])
    effects = {name: part["effect"] for name, part in found["parts"].items()}
    assert sum(effects.values()) == pytest.approx(400)
    assert effects["transfer"] == pytest.approx(-5 * effects["draft"])
    changed = {name for name, part in found["parts"].items() if part["is_beyond_noise"]}
    assert changed == {"acceptance", "draft", "transfer"}  # the batch is the traffic's doing
    assert found["differences"] == ["method ngram in A, eagle3 in B"]
    assert "mean batch is 1.0 in A and 2.0 in B" in found["notices"][0]
    back = compare(b, a).parts
    assert {name: -part.effect.value for name, part in back.items()} == pytest.approx(effects)


@pytest.mark.lengthy
def test_runs_of_one_server_are_within_noise_and_a_real_change_is_not(recorded):
    runs = [recorded(noisy(Step(), seed), ranks=1) for seed in range(20)]
    ratios = [compare(a, b).like_load.ratio for a, b in pairwise(runs)]
    assert sum(direction(ratio) != 0 for ratio in ratios) <= 3
    text = comparison_summary(compare(runs[0], recorded(noisy(Step(host_ms=8), 99), ranks=1)))
    assert "beyond noise. The largest share is from host." in text
    assert "1.00x of A's, which is within noise." in comparison_summary(compare(runs[0], runs[0]))


def test_the_spread_between_the_same_requests_does_not_hide_a_gain(recorded):
    def served(transfer_ms):
        lengths = (0, 3, 1, 0, 3, 2, 0, 3)
        return recorded(
            [Step(accepted=n, transfer_ms=transfer_ms) for n in lengths for _ in range(20)]
        )

    assert compare(served(2), served(0.3)).tokens_per_s.is_beyond_noise


@pytest.mark.parametrize(
    ("measured", "parts"),
    [(ALL_PARTS - Part.COLLECTIVES, ["draft", "verify", "sample", "host"]), (0, ["rest_of_step"])],
)
def test_parts_that_one_side_lacks_are_not_split(recorded, measured, parts):
    found = compare(recorded([Step(transfer_ms=5)] * 30), recorded([Step(measured=measured)] * 30))
    assert list(found.parts) == ["acceptance", "batch", *parts]
    effects = [part.effect.value for part in found.parts.values()]
    assert sum(effects) == pytest.approx(found.tokens_per_s.effect.value)


def test_speculation_can_be_compared_with_none(recorded):
    found = compare(recorded([PLAIN] * 30, method=None), recorded([Step()] * 30))
    assert (found.parts["acceptance"].a.value, found.parts["acceptance"].b.value) == (1, 3)
    assert (found.parts["draft"].a.value, found.parts["draft"].b.value) == (0, 0.5)


def test_bad_arguments_are_named(recorded):
    enough, few = recorded([Step()] * 30).path, recorded([Step()] * 3).path
    cli.assert_user_error(cli.run("compare", enough, few), "B has 3 timed decode steps")
    cli.assert_user_error(cli.run("compare", "-", "-"), "only one")
    cli.assert_user_error(cli.run("report", few, "--json", "--markdown"), "only one of")


def test_markdown_is_short_and_marks_what_is_not_measured(recorded):
    steps = [Step(accepted=0, measured=ALL_PARTS - Part.COLLECTIVES)] * 30
    text = cli.run("report", recorded(steps).path, "--markdown", "--baseline-tps", 150).stdout
    assert text.startswith("- Helping: No. It gives 0.67x")
    assert "| transfer | not measured |" in text
    assert "| interconnect | not measured |" in text
    assert len(text.splitlines()) < 50


def test_a_servers_text_stays_text_in_markdown(recorded):
    text = "`` [a](b) <img src=x> **c** _d_ | @e ~~f~~ &amp; `g`"
    facts = {"engine": text, "model": text, "settings": {text: text}, "notices": [text]}
    markdown = as_markdown(analyse(recorded([Step()] * 30, **facts)))
    blocks = MarkdownIt().enable(["table", "strikethrough"]).parse(markdown)
    inline = [token for block in blocks for token in block.children or ()]
    kinds = [token.type for token in inline if token.type != "text"]
    assert kinds == ["code_inline", "code_inline"]
    assert sum(token.content.replace("\u200b", "").count(text) for token in inline) == 5
