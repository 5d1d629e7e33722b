"""Requests for the sample server."""

from __future__ import annotations

import http.client
import itertools
import json
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

PASSAGES = (
    "The ferry leaves the north pier at seven, calls at both islands before noon, and waits out "
    "the low tide in the old harbour. On market days it carries crates of plums, two dozen "
    "bicycles and a piano tuner who has never once been late for his first appointment.",
    "Rinse the lentils, soften an onion in butter, and add cumin, a bay leaf and enough stock to "
    "cover them twice. Simmer with the lid off until they begin to fall apart, then season with "
    "lemon and salt, and serve over rice with a spoonful of cold yoghurt on top.",
)
# A model continues a text that it has seen twice by copying it, which prompt lookup foresees.
COPY_PROMPTS = tuple(f"{text}\n{text}\n{' '.join(text.split()[:3])}" for text in PASSAGES)
OPEN_PROMPTS = (
    "Glaciers shape a valley in several ways. First,",
    "When the violinist opened her case, she found",
    "A good way to explain compound interest is",
    "Sailors once found their longitude by",
    "The main difference between a comet and an asteroid is",
    "Before repainting an old wooden door,",
)
TRAFFIC = {"copy": (COPY_PROMPTS, 96), "open": (OPEN_PROMPTS, 40)}
TIMEOUT_S = 3600


def send(port: int, **request: Any) -> Any:
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=TIMEOUT_S)) as connection:
        connection.request("POST", "/generate", json.dumps(request))
        return json.load(connection.getresponse())


@contextmanager
def steady_traffic(port: int, kind: str) -> Iterator[None]:
    """Send one request after another."""
    prompts, tokens = TRAFFIC[kind]
    done = threading.Event()

    def keep_sending() -> None:
        with suppress(OSError, http.client.HTTPException, ValueError):  # the server has ended
            for prompt in itertools.cycle(prompts):
                if done.is_set():
                    return
                send(port, prompt=prompt, tokens=tokens)

    threading.Thread(target=keep_sending, daemon=True).start()
    try:
        yield
    finally:
        done.set()
