"""What a server's settings and method mean, in words that hold for every engine.

A recording keeps only the engine's own names. The engine translates them as the recording is
opened, so analysis asks `facts.traits`, and never which engine it has.
"""

from __future__ import annotations

from typing import NamedTuple

Release = tuple[int, ...]


class Parallelism(NamedTuple):
    tensor_ranks: int = 1
    is_pipelined: bool = False
    splits_attention: bool = False  # by request or by context, among the ranks of one group
    meeting_replicas: int = 1  # data-parallel ones that may wait for each other in a collective


class Lookup(NamedTuple):
    """What an n-gram, suffix or prompt lookup looks in. None is not known.

    See docs/reference/engines.md.
    """

    learns_from_output: bool | None = None
    is_shared: bool | None = None  # it keeps a cache from one request to the next


class Traits(NamedTuple):
    release: Release | None = None  # None unless it is a published one
    parallelism: Parallelism = Parallelism()
    is_one_process: bool = False  # however many GPUs it uses, so it has no ranks to all-reduce
    activation_bytes: int | None = None  # None is as the model's config says

    # Several where drafters are chained. They are in lower case, with `-` between words.
    methods: tuple[str, ...] = ()
    lookup: Lookup | None = None  # None where no drafter is a lookup
    only_looks_up: bool = False  # so no drafter has weights
    has_draft_model: bool = False  # a whole one, with as many all-reduces as it has layers
    verified_tokens: int | None = None  # of a request with a whole draft, where that is stated
    drafts_on_host: bool = False
    drafts_token_by_token: bool = False  # with one forward pass for each position
    catch_up_graphs: int = 1  # that a drafter replays besides those for its positions
    speculation_settings: frozenset[str] = frozenset()  # those that a baseline has to lack

    can_attach: bool = True
    has_torch: bool = True  # through which kernels are traced
    counts_by_request: bool = False  # a window may count only some of the requests in its steps
    can_burst_by_url: bool = False  # asked only of a source of windows
