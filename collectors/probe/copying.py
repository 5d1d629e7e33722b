"""The words in which an adapter says which of an engine's numbers to copy.

The server only copies them. The engine's `counts.py` works out what they mean, in specprof.

A column is a path of moves that ends in integers. It starts at one of the roots, by its name:

    ("batch.reqs", EACH, "output_ids", len)     the output's length for each request of a batch

A text gets attributes, and one that ends in "?" may be missing. EACH goes on from each item, and a
function from what it returns. None gives ABSENT, or has no items. A copy has each column in turn:
its length, and then its numbers. No path may end in a token's id.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

EACH = object()
# The kinds of move. The C core takes a shortcut for the last two, which end a path.
PLAIN_ATTRIBUTE, OPTIONAL_ATTRIBUTE, EACH_ITEM, FUNCTION, LENGTH_OF, HASH_OF = range(6)

Move = tuple[int, Any]
Route = tuple[int, tuple[Move, ...]]  # a root's position, and the moves from there

attribute_names: set[str] = set()  # of all paths: an error may quote these


class Columns:
    def __init__(self, *roots: str, **paths: tuple[Any, ...]) -> None:
        self.names = tuple(paths)
        self.routes = tuple(_route(roots, *path) for path in paths.values())


def _route(roots: tuple[str, ...], start: str, *rest: Any) -> Route:
    root, _, attributes = start.partition(".")
    return roots.index(root), tuple(move for part in (attributes, *rest) for move in _moves(part))


def _moves(part: Any) -> Iterator[Move]:
    if not isinstance(part, str):
        yield {EACH: EACH_ITEM, len: LENGTH_OF, hash: HASH_OF}.get(part, FUNCTION), part
        return
    for text in filter(None, part.split(".")):
        attribute_names.add(name := text.removesuffix("?"))
        yield PLAIN_ATTRIBUTE if name == text else OPTIONAL_ATTRIBUTE, name
