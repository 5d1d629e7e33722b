"""A speculative server that specprof does not know, to try `--adapter` on. It needs only Python.

Its "model" recites a passage, and takes 5 ms for a pass. Its drafter looks for the last two
words earlier in the text. It serves requests of its own making: as many as its argument, or for
ever.
"""

from __future__ import annotations

import itertools
import sys
import time

PASSAGE = (
    "the ferry leaves the north pier at seven and the ferry calls at the old harbour at noon "
    "and the ferry leaves the old harbour at one and calls at the north pier at six"
)
FORWARD_PASS_S = 0.005


class Engine:
    draft_depth = 4

    def __init__(self) -> None:
        self.passage = PASSAGE.split()
        self.drafted = self.accepted = 0

    def generate(self, prompt_length: int, length: int) -> list[str]:
        words = self.passage[:prompt_length]
        while len(words) < length:
            self.step(words)
        return words

    def step(self, words: list[str]) -> None:
        draft = self.propose(words)
        accepted = self.accept(words, draft, self.forward(words, draft))
        self.drafted += len(draft)
        self.accepted += accepted

    def propose(self, words: list[str]) -> list[str]:
        for end in range(len(words) - 1, 1, -1):
            if words[end - 2 : end] == words[-2:]:
                return words[end : end + self.draft_depth]
        return []

    def forward(self, words: list[str], draft: list[str]) -> list[str]:
        time.sleep(FORWARD_PASS_S)
        positions = range(len(words), len(words) + len(draft) + 1)
        return [self.passage[position % len(self.passage)] for position in positions]

    def accept(self, words: list[str], draft: list[str], predicted: list[str]) -> int:
        accepted = 0
        while accepted < len(draft) and draft[accepted] == predicted[accepted]:
            accepted += 1
        words += predicted[: accepted + 1]
        return accepted


def main() -> None:
    engine = Engine()
    for request in range(int(sys.argv[1])) if sys.argv[1:] else itertools.count():
        engine.generate(prompt_length=2 + request % 10, length=100)
        time.sleep(0.05)  # until the next request
    print(f"accepted {engine.accepted} of {engine.drafted} drafted words")


if __name__ == "__main__":
    main()
