"""Every reason has a sentence, and is given with the details that the sentence takes."""

import ast
from string import Formatter

from specprof.explain.reasons import SENTENCES, as_sentence, explained
from specprof.model.reasons import Why
from tests.support.paths import ROOT


def test_every_code_has_a_sentence():
    assert SENTENCES.keys() == set(Why)


def test_every_code_is_used_with_as_many_details_as_its_sentence_takes():
    used = set()
    for path in [*ROOT.glob("specprof/**/*.py"), *ROOT.glob("tui/**/*.py")]:
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Call) and ast.unparse(node.func).startswith("Why."):
                used.add((Why[node.func.attr], len(node.args)))
    fields = {
        code: {f for _, f, _, _ in Formatter().parse(s) if f} for code, s in SENTENCES.items()
    }
    assert used == {(code, len(names)) for code, names in fields.items()}


def test_details_may_be_counts_and_reasons():
    reason = Why.BOTH(Why.BURST(1), Why.BURST(1200))
    assert explained(reason) == "the burst's 1 decode step and the burst's 1,200 decode steps"


def test_a_stated_sentence_is_not_a_template():
    assert as_sentence(Why.STATED("{0.__class__} {")) == "{0.__class__} {."
