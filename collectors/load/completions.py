"""Sending requests, so many at once, and timing their streamed answers.

Of an answer only its times and its number of tokens are kept. A server's error may quote the
prompt, so of that only the status is kept.
"""

from __future__ import annotations

import asyncio
import logging
import os
import ssl
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import openai
from urllib3.util import make_headers

from specprof.collectors.endpoints.client import DENIED, KEY, Address
from specprof.collectors.endpoints.replies import entries, member, number
from specprof.collectors.traffic.exchanges import JsonObject
from specprof.errors import SpecprofError
from specprof.model.facts import ClientFacts

LONGEST_SILENCE_S = 1800.0  # of one request, which may wait behind many others
TICK_S = 0.1
BUSY_SHARE = 0.7  # of one core
STREAMED = {"stream": True, "stream_options": {"include_usage": True}}
REFUSED = (400, 413, 422)  # for what is in one request, such as too long a prompt
GENERATED = ("content", "reasoning_content", "reasoning", "tool_calls")
SENT_HEADERS = ("host", "accept", "content-type", "content-length")


class LoadFailed(SpecprofError):
    """The load did not run to its end. The message is a clause."""


class Answer(NamedTuple):
    tokens: int | None  # None where the server does not say
    first_token_s: float  # from sending the request
    later_tokens_s: float  # from the first token to the last


@dataclass
class Answers:
    answered: list[Answer] = field(default_factory=list)
    refused: list[int] = field(default_factory=list)  # the status of each
    seconds: float = 0.0  # from the first request to the last answer
    client_cpu_s: float = 0.0  # that sending and reading took meanwhile

    @property
    def has_busy_client(self) -> bool:
        """Then it may have kept the server waiting."""
        return self.client_cpu_s > BUSY_SHARE * self.seconds

    def client_facts(self) -> ClientFacts:
        facts = ClientFacts(requests=len(self.answered))
        facts["first_token_ms"] = 1000 * statistics.median(a.first_token_s for a in self.answered)
        counts = [answer.tokens for answer in self.answered if answer.tokens is not None]
        if len(counts) == len(self.answered):
            facts["tokens_per_s"] = sum(counts) / self.seconds
            if later_tokens := sum(max(count - 1, 0) for count in counts):
                later_s = sum(answer.later_tokens_s for answer in self.answered)
                facts["token_ms"] = 1000 * later_s / later_tokens
        return facts


def send(
    address: Address,
    model: str,
    bodies: Sequence[JsonObject],
    concurrency: int,
    watch: Callable[[int], None],
) -> Answers:
    """`watch` is often told how many requests have ended. What it raises ends the others."""
    logging.getLogger("openai").setLevel(logging.WARNING)  # with OPENAI_LOG it prints requests
    answers = asyncio.run(_send_all(address, model, bodies, concurrency, watch))
    if len(answers.refused) > len(answers.answered):
        raise LoadFailed(
            f"the server refused {len(answers.refused)} of {len(bodies)} requests with status "
            f"{answers.refused[0]}, as when a prompt and its answer are too long for it, or a "
            "model without a chat template gets messages"
        )
    return answers


async def _send_all(
    address: Address,
    model: str,
    bodies: Sequence[JsonObject],
    concurrency: int,
    watch: Callable[[int], None],
) -> Answers:
    answers, unsent = Answers(), iter(bodies)

    async def keep_sending() -> None:
        for body in unsent:
            try:
                answers.answered.append(await _answer(client, {**body, "model": model}))
            except openai.APIStatusError as error:
                if error.status_code not in REFUSED:
                    raise _failure(error.status_code) from None
                answers.refused.append(error.status_code)
            except Exception as error:  # older releases pass on those of their HTTP library
                kind = type(error).__name__
                raise LoadFailed(f"the server broke off an answer ({kind})") from None
            answers.seconds = time.perf_counter() - began_s
            answers.client_cpu_s = time.thread_time() - began_cpu_s

    async with _client(address) as client:
        began_s, began_cpu_s = time.perf_counter(), time.thread_time()
        senders = running = {asyncio.create_task(keep_sending()) for _ in range(concurrency)}
        try:
            while running:
                ended, running = await asyncio.wait(running, timeout=TICK_S)
                watch(len(answers.answered) + len(answers.refused))
                for sender in ended:
                    sender.result()
        finally:
            for sender in senders:
                sender.cancel()
            await asyncio.gather(*senders, return_exceptions=True)
    return answers


async def _answer(client: openai.AsyncOpenAI, body: JsonObject) -> Answer:
    sent_s, tokens = time.perf_counter(), None
    first_s = last_s = None
    has_finished = False
    # As plain objects: the library's own types cost more time than a fast server leaves.
    chunks = await client.post(
        "/chat/completions" if "messages" in body else "/completions",
        body=body | STREAMED,
        cast_to=object,
        stream=True,
        stream_cls=openai.AsyncStream[object],
    )
    async with chunks:
        async for chunk in chunks:
            if (counted := number(chunk, "usage", "completion_tokens")) is not None:
                tokens = int(counted)
            for choice in entries(member(chunk, "choices")):
                last_s = time.perf_counter()
                has_finished |= bool(choice.get("finish_reason"))
                if first_s is None and (has_finished or _has_tokens(choice)):
                    first_s = last_s
    if first_s is None or last_s is None or not (has_finished or tokens):
        raise EOFError
    return Answer(tokens, first_s - sent_s, last_s - first_s)


def _has_tokens(choice: JsonObject) -> bool:
    return bool(choice.get("text") or any(member(choice, "delta", name) for name in GENERATED))


def _client(address: Address) -> openai.AsyncOpenAI:
    own_headers = {"connection": "close"}  # an idle one can hold one of a server's few threads
    if address.login:
        own_headers |= make_headers(basic_auth=address.login, basic_auth_encoding="utf-8")
    elif key := os.environ.get(KEY, "").strip():
        own_headers["authorization"] = f"Bearer {key}"

    async def set_headers(request: Any) -> None:
        """The library adds what OPENAI_* variables hold, which is meant for another host."""
        for name in [name for name in request.headers if name.lower() not in SENT_HEADERS]:
            del request.headers[name]
        request.headers.update(own_headers)

    http_client = openai.DefaultAsyncHttpxClient(
        trust_env=False,  # a proxy would be timed too, and would see the prompts
        verify=ssl.create_default_context(),
        follow_redirects=False,
        event_hooks={"request": [set_headers]},
    )
    return openai.AsyncOpenAI(
        base_url=f"{address}/v1",
        api_key="replaced",
        timeout=LONGEST_SILENCE_S,
        max_retries=0,  # a second try would meet caches that the first has warmed
        http_client=http_client,
    )


def _failure(status: int) -> LoadFailed:
    hint = f" (check {KEY})" if status in DENIED else ""
    return LoadFailed(f"the server answered a request with status {status}{hint}")
