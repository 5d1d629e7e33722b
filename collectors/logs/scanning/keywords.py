"""Finding any of many words in a long text, far quicker than a regular expression would."""

from __future__ import annotations

from collections.abc import Iterable

from ahocorasick_rs import BytesAhoCorasick, Implementation, MatchKind

Hit = tuple[int, int, int]  # a word's position in the list, and its start and end in the text


class Keywords:
    def __init__(self, words: Iterable[str]) -> None:
        self.words = list(dict.fromkeys(words))
        self._finder = BytesAhoCorasick(
            [word.encode("ascii") for word in self.words],
            MatchKind.LeftmostLongest,
            Implementation.DFA,
        )

    def found_in(self, text: str) -> list[Hit]:
        one_byte_each = text.encode("ascii", "replace")
        return self._finder.find_matches_as_indexes(one_byte_each)
