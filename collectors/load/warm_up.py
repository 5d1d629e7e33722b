"""Made-up requests, which warm a server up and teach its caches nothing about the real ones."""

from __future__ import annotations

import random

from specprof.collectors.traffic.exchanges import JsonObject

ROUNDS = 2  # requests for each that runs at once
MOST_TOKENS = 32
WORDS_IN_LIST, REPEATS = 6, 3
WORDS = (
    *("anvil", "barley", "cedar", "dune", "ember", "fern", "granite", "heron", "ivory", "juniper"),
    *("kettle", "lantern", "marble", "nettle", "otter", "pebble", "quartz", "raven", "saddle"),
)
OF_THE_CONTENT = ("prompt", "messages", "stop", "tools", "tool_choice", "response_format")


def warm_up_bodies(concurrency: int, like: JsonObject) -> list[JsonObject]:
    """They are sampled as `like` is, and go to its endpoint. Each concurrency has its own."""
    settings = {name: value for name, value in like.items() if name not in OF_THE_CONTENT}
    settings["max_tokens"] = min(like.get("max_tokens", MOST_TOKENS), MOST_TOKENS)
    texts = [_text(f"{concurrency}.{number}") for number in range(ROUNDS * concurrency)]
    if "messages" in like:
        return [settings | {"messages": [{"role": "user", "content": text}]} for text in texts]
    return [settings | {"prompt": text} for text in texts]


def _text(label: str) -> str:
    """It repeats itself, so that a lookup drafts, and the code that verifies gets warm too."""
    words = random.Random(label).sample(WORDS, WORDS_IN_LIST)
    return f"List {label}, to be continued ten more times: {' '.join(words * REPEATS)} {words[0]}"
