"""The words in which to list what an adapter relies on, and their check against a source."""

import ast
import re
from collections.abc import Iterable

from packaging.version import Version

from tests.sources.reader import FUNCTIONS, Source

MEMBER = re.compile(r"(?P<name>\w+)(\((?P<parameters>.*?)\))?( has (?P<code>.+))?")


class Need:
    """Members of a place in the source (see `Source.members`), from `since` up to `before`.

    `name` must exist, `name(a, b)` must be a plain function that starts with those parameters,
    and `name has CODE` must contain that code. ` | ` separates alternatives, of members or places.
    """

    def __init__(self, places: str, *members: str, since: str = "0", before: str = "999") -> None:
        self.places, self.members = places, members
        self._since, self._before = Version(since), Version(before)

    def applies_to(self, version: str) -> bool:
        return self._since <= Version(Version(version).base_version) < self._before

    def unmet(self, source: Source) -> list[str]:
        defined = [source.members(place) for place in self.places.split(" | ")]
        return [
            f"{self.places}: {member}"
            for member in self.members
            if not any(_is_met(one, found) for one in member.split(" | ") for found in defined)
        ]

    @property
    def names(self) -> set[str]:
        """Those whose existence is checked."""
        members = (MEMBER.fullmatch(one) for both in self.members for one in both.split(" | "))
        return {member["name"] for member in members} | set(re.findall(r"\w+", self.places))


def _is_met(member: str, defined: dict[str, list[ast.AST]]) -> bool:
    wanted = MEMBER.fullmatch(member)
    if wanted["name"] not in defined:
        return False
    node = defined[wanted["name"]][0]
    if wanted["parameters"] is not None:
        if not isinstance(node, FUNCTIONS) or "property" in map(ast.unparse, node.decorator_list):
            return False
        expected = re.findall(r"\w+", wanted["parameters"])
        names = [a.arg for a in (*node.args.posonlyargs, *node.args.args) if a.arg != "self"]
        if names[: len(expected)] != expected:
            return False
    return wanted["code"] is None or wanted["code"] in ast.unparse(node)


def check(needs: Iterable[Need], source: Source, version: str) -> tuple[int, list[str]]:
    """How many members were looked for, and those that this release lacks."""
    applying = [need for need in needs if need.applies_to(version)]
    unmet = [line for need in applying for line in need.unmet(source)]
    return sum(len(need.members) for need in applying), unmet
