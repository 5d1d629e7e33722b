"""From an engine's own names for its settings and methods to the neutral `Traits`."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import replace

from specprof.collectors.engines.engine import Engine
from specprof.collectors.engines.registry import ENGINES
from specprof.model.facts import Facts
from specprof.model.traits import Lookup, Parallelism, Traits

# The words that all engines use, and so do users' adapters.
LOOKUP = re.compile("ngram|suffix|lookup")
TOKEN_BY_TOKEN = re.compile(r"(draft-)?(eagle3?|[\w-]*mtp)|draft")
OF_SPECULATION = re.compile("spec|draft|lookup|ngram")


def with_traits(facts: Facts) -> Facts:
    return replace(facts, traits=traits_of(facts), runs=list(map(with_traits, facts.runs)))


def traits_of(facts: Facts) -> Traits:
    own = ENGINES.get(facts.engine or "")
    # A user's adapter may be the copy of any engine's, and then has that engine's names.
    namers = [own] if own else list(ENGINES.values())
    engine = own or Engine()

    methods = tuple(filter(None, (facts.method or "").lower().replace("_", "-").split(",")))
    on_gpu = {method for each in namers for method in each.gpu_lookups}
    lookups = [engine.lookup(m, facts) for m in methods if LOOKUP.search(m) or m in on_gpu]
    only_looks_up = bool(methods) and len(lookups) == len(methods)
    token_by_token = {method for each in namers for method in each.token_by_token_methods}
    of_speculation = {name for each in namers for name in each.speculation_settings}
    return Traits(
        release=engine.release(facts.version or ""),
        parallelism=_widest(each.parallelism(facts.settings) for each in namers),
        methods=methods,
        lookup=_of_chain(lookups) if lookups else None,
        only_looks_up=only_looks_up,
        drafts_on_host=only_looks_up and on_gpu.isdisjoint(methods),
        drafts_token_by_token=len(methods) == 1
        and (methods[0] in token_by_token or bool(TOKEN_BY_TOKEN.fullmatch(methods[0]))),
        catch_up_graphs=engine.catch_up_graphs,
        speculation_settings=frozenset(
            name for name in facts.settings if OF_SPECULATION.search(name) or name in of_speculation
        ),
        can_burst_by_url=facts.has_windows and engine.profiler() is not None,
    )


def _widest(readings: Iterable[Parallelism]) -> Parallelism:
    return Parallelism._make(map(max, zip(*readings, strict=True)))


def _of_chain(lookups: list[Lookup]) -> Lookup:
    """A chain has a trait if any of its lookups has it."""
    return Lookup._make(map(_any, zip(*lookups, strict=True)))


def _any(values: tuple[bool | None, ...]) -> bool | None:
    if True in values:
        return True
    return None if None in values else False
