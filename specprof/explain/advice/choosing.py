"""The advice that fits a server."""

from __future__ import annotations

import re
from collections.abc import Iterator
from types import ModuleType

from specprof.explain.advice import llamacpp, sglang, transformers, vllm
from specprof.explain.advice.case import Advice, Case, Setup, release
from specprof.model.facts import Facts
from specprof.model.traits import Release

MOST_SENTENCES = 3
# Each has its NAME, its ADVICE, and the oldest and newest release that this was CHECKED against.
# TensorRT-LLM publishes no source that a test could read, so it gets the general advice alone.
ENGINES = {"vllm": vllm, "sglang": sglang, "llamacpp": llamacpp, "transformers": transformers}
# Each names the releases that it was checked against, so it holds whichever is running.
FUSION_OFF = {"vllm": vllm.FUSION_OFF, "sglang": sglang.FUSION_OFF}


def advise(cause: str, general: Advice, setup: Setup) -> list[str]:
    """What to do first, as an imperative that stands by itself, and then the rest."""
    engine = ENGINES.get(setup.facts.engine or "")
    table: Advice = engine.ADVICE if engine else {}
    own = {case: text for case, text in table.items() if cause in case.causes.split()}
    given: list[tuple[Case, str]] = []
    for case, text in (own | general).items():
        is_taken = not case.joins and any(other.place == case.place for other, _ in given)
        if is_taken or not (_is_safe(case, text, setup) and case.when(setup)):
            continue
        values = setup.values | case.values(setup)
        if all(values[name] is not None for name in re.findall(r"{(\w+)}", text)):
            given.append((case, text.format_map(values)))
    given.sort(key=lambda each: each[0].place)
    return list(_with_releases(given[:MOST_SENTENCES], setup))


def _names_releases(case: Case, setup: Setup) -> bool:
    """Flags are all that `tune` is asked for, so it gives them for any release."""
    return case.names_releases or bool(case.causes and setup.situation.chosen_length is not None)


def _is_safe(case: Case, text: str, setup: Setup) -> bool:
    running = setup.facts.traits.release
    if checked_release(setup.facts) is None and not _names_releases(case, setup):
        return not (quoted_names(text) or case.since or case.before)
    return running is None or case.holds_in(running)


def _with_releases(given: list[tuple[Case, str]], setup: Setup) -> Iterator[str]:
    """Where the release was not checked, a sentence names those that it holds for."""
    named_last, facts = "", setup.facts
    for case, text in given:
        if _names_releases(case, setup) and checked_release(facts) is None:
            releases = _releases(case, ENGINES[facts.engine or ""])
            yield text if releases == named_last else f"{text.removesuffix('.')} ({releases})."
            named_last = releases
        else:
            yield text


def _releases(case: Case, engine: ModuleType) -> str:
    oldest, newest = case.since or engine.CHECKED[0], engine.CHECKED[1].removesuffix(".0")
    span = f"from {oldest}, before {case.before}" if case.before else f"{oldest} to {newest}"
    return f"{engine.NAME} {span}"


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
