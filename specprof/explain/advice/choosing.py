"""The advice that fits a server."""

from __future__ import annotations

import re

from specprof.explain.advice import llamacpp, sglang, transformers, vllm
from specprof.explain.advice.case import Advice, Case, Setup, release
from specprof.model.facts import Facts
from specprof.model.traits import Release

MOST_SENTENCES = 3
# Each has its ADVICE, and the oldest and newest release that this was CHECKED against.
# TensorRT-LLM publishes no source that a test could read, so it gets the general advice alone.
ENGINES = {"vllm": vllm, "sglang": sglang, "llamacpp": llamacpp, "transformers": transformers}
# Each names the releases that it was checked against, so it holds whichever is running.
FUSION_OFF = {"vllm": vllm.FUSION_OFF, "sglang": sglang.FUSION_OFF}


def advise(cause: str, general: Advice, setup: Setup) -> list[str]:
    """What to do first, and then the rest."""
    engine = ENGINES.get(setup.facts.engine or "")
    table: Advice = engine.ADVICE if engine else {}
    own = {case: text for case, text in table.items() if cause in case.causes.split()}
    checked = checked_release(setup.facts)
    by_place: dict[int, str] = {}
    for case, text in (own | general).items():
        if case.place in by_place or not (_is_safe(case, text, checked) and case.when(setup)):
            continue
        numbers = setup.numbers | case.numbers(setup)
        if all(numbers[name] is not None for name in re.findall(r"{(\w+)}", text)):
            by_place[case.place] = text.format_map(numbers)
    return [by_place[place] for place in sorted(by_place)[:MOST_SENTENCES]]


def _is_safe(case: Case, text: str, checked: Release | None) -> bool:
    if checked is None:
        return not (quoted_names(text) or case.since or case.before)
    return case.holds_in(checked)


def checked_release(facts: Facts) -> Release | None:
    """None unless the server's version lies in the range that was checked."""
    running = facts.traits.release
    if running is None or facts.engine not in ENGINES:
        return None
    oldest, newest = map(release, ENGINES[facts.engine].CHECKED)
    return running if oldest <= running <= newest else None


def quoted_names(text: str) -> list[str]:
    """All that the text puts in backticks, but specprof's own commands."""
    return [span for span in re.findall("`([^`]*)`", text) if not span.startswith("specprof ")]


def without_fusion(facts: Facts) -> str:
    """Traces do not always say which engine wrote them."""
    flags = [text for engine, text in FUSION_OFF.items() if facts.engine in (engine, None)]
    advice = "To time the transfer alone, record once without that fusion"
    return f"{advice}: {', and '.join(flags)}." if flags else f"{advice}."
