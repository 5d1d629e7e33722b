"""Finding any of many words in a long text, far quicker than a regular expression would."""

from __future__ import annotations

from collections.abc import Iterable

from ahocorasick_rs import BytesAhoCorasick, Implementation, MatchKind


class Keywords:
    def __init__(self, words: Iterable[str]) -> None:
        self.words = list(dict.fromkeys(words))
        self._finder = BytesAhoCorasick(
            [word.encode("ascii") for word in self.words],
            MatchKind.LeftmostLongest,
            Implementation.DFA,
        )

    def found_in(self, text: str) -> list[tuple[int, int, int]]:
        """Each one's position in `words`, and its start and end in the text."""
        one_byte_each = text.encode("ascii", "replace")
        return self._finder.find_matches_as_indexes(one_byte_each)
