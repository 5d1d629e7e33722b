"""One record of an export or of a program's JSON, as plain lines."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from datetime import datetime, timezone
from functools import lru_cache
from typing import Any, NamedTuple

from specprof.collectors.logs.origins import as_prefix, origin_in_fields, plain_name
from specprof.collectors.logs.patterns import NUMBER
from specprof.collectors.logs.scanning.prompts.hiding import start_of_open_request
from specprof.collectors.logs.scanning.prompts.marks import PRIVATE_FIELDS

RECORD_END = "\x01"  # stands before and after a record's figures
LONGEST_FIGURE, MOST_NUMBERS = 300, 256  # of a text, and in a list

# By their plain names, the likeliest first.
MESSAGE_FIELDS = ("log", "line", "message", "msg", "textpayload", "raw", "logline", "logentry")
VAGUE_FIELDS = ("body", "text", "content")  # a log's line, unless the record is a reply
REPLY_FIELDS = {"role", "index", "timings", "usage", "metainfo", "stop", "stats", "object", "model"}
TIME_FIELDS = ("timestamp", "time", "ts", "asctime", "date", "datetime", "realtimetimestamp")
LABEL_FIELDS = ("labels", "tags", "ddtags")  # Grafana and Datadog put all of them in one field
ONE_OF_LABELS = re.compile(r'(?<![\w./-])([\w./-]{1,80})"?[=:]\s?"?([\w./:@-]{1,200})')
PRIVATE = {*map(plain_name, PRIVATE_FIELDS), "messages", "choices", "obj", "out", "errors", "turns"}
PRIVATE |= {"conversations", "request", "generationsettings", "verbose"}
SINCE_1970 = re.compile(r"1\d{9}(?=\d{0,9}(?:\.\d+)?$)")
DATE = re.compile(r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d")
MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
KIBANA_DATE = re.compile(
    rf"(?P<month>{'|'.join(MONTHS)}) (?P<day>\d\d?), (?P<year>\d{{4}}) @ (?P<time>[\d:]{{8}})"
)


class Layout(NamedTuple):
    """Which of a record's fields hold what."""

    messages: tuple[str, ...]
    times: tuple[str, ...]
    labels: tuple[str, ...]
    private: frozenset[str]


@lru_cache(maxsize=256)
def layout_of(names: tuple[str, ...]) -> Layout:
    by_plain = {plain_name(name): name for name in reversed(names)}
    is_reply = not REPLY_FIELDS.isdisjoint(by_plain)
    private = PRIVATE | set(VAGUE_FIELDS) if is_reply else PRIVATE - set(VAGUE_FIELDS)
    messages = MESSAGE_FIELDS if is_reply else (*MESSAGE_FIELDS, *VAGUE_FIELDS)
    return Layout(
        tuple(by_plain[name] for name in messages if name in by_plain),
        tuple(by_plain[name] for name in TIME_FIELDS if name in by_plain),
        tuple(by_plain[name] for name in LABEL_FIELDS if name in by_plain),
        frozenset(name for name in names if plain_name(name) in private),
    )


def lines_of(value: Any, origin: str = "") -> Iterator[str]:
    """Of any value of JSON. `origin` is that of the records around it."""
    if isinstance(value, dict):
        yield from _of_record(value, origin)
    elif isinstance(value, str):
        yield log_lines(value, origin, None)
    elif isinstance(value, list) and value:
        if isinstance(value[0], dict) and value[0].keys() == {"field", "value"}:  # CloudWatch's
            cells = (cell for cell in value if isinstance(cell, dict))
            yield from _of_record({str(c.get("field")): c.get("value") for c in cells}, origin)
        elif len(value) in (2, 3) and isinstance(value[1], str) and _time(value[0]):  # Loki's
            yield log_lines(value[1], origin, value[0])
        else:
            for item in value:
                yield from lines_of(item, origin)


def log_record(record: Mapping[str, Any], origin: str = "") -> str | None:
    """None unless it has a field for a log's line."""
    fields = flattened(record)
    layout = layout_of(tuple(fields))
    for name in layout.messages:
        if (message := _text(fields[name])) is not None:
            time = fields[layout.times[0]] if layout.times else None
            return log_lines(message, origin_of(fields) or origin, time)
    return None


def log_lines(message: str, origin: str, time: object) -> str:
    prefix = as_prefix(origin) + _time(time)
    message = message.replace("\r\n", "\n").replace("\r", "\n").rstrip("\n")
    if "\n" in message and (start := start_of_open_request(message)) is not None:
        message = message[:start]  # a user's bare text runs to the end of its record
    return prefix + message.replace("\n", f"\n{prefix}") + "\n"


def flattened(record: Mapping[str, Any]) -> dict[str, Any]:
    """With the fields of the records within it, and without those that are a user's."""
    private = layout_of(tuple(record)).private
    own: dict[str, Any] = {}
    within: dict[str, Any] = {}
    for name, value in record.items():
        if name in private:
            continue
        if isinstance(value, dict):
            for inner, each in flattened(value).items():
                within.setdefault(f"{name}.name" if inner == "name" else inner, each)
        else:  # Elasticsearch puts each value in a list
            is_one_text = isinstance(value, list) and len(value) == 1 and isinstance(value[0], str)
            own[name] = value[0] if is_one_text and not _is_number(value[0]) else value
    return within | own


def origin_of(fields: Mapping[str, Any]) -> str:
    labels = [
        label
        for name in layout_of(tuple(fields)).labels
        for label in ONE_OF_LABELS.findall(str(fields[name]))
    ]
    return origin_in_fields((*fields.items(), *labels))


def _of_record(record: Mapping[str, Any], origin: str) -> Iterator[str]:
    if (lines := log_record(record, origin)) is not None:
        yield lines
        return
    fields = flattened(record)
    origin = origin_of(fields) or origin
    for value in fields.values():
        if isinstance(value, list) and not _is_figure(value):
            yield from lines_of(value, origin)
    if figures := {name: value for name, value in fields.items() if _is_figure(value)}:
        yield f"{RECORD_END}{json.dumps(figures, ensure_ascii=False)}{RECORD_END}\n"
    # A service may call a log's line anything.
    sentences = [text for text in fields.values() if isinstance(text, str) and " " in text]
    if sentences and REPLY_FIELDS.isdisjoint(map(plain_name, record)):
        yield log_lines(max(sentences, key=len), origin, None)


def _text(value: object) -> str | None:
    """journald gives a line with colour codes as a list of its bytes."""
    if isinstance(value, list) and value and all(type(n) is int and 0 < n < 256 for n in value):
        return bytes(value).decode(errors="replace")
    return value if isinstance(value, str) else None


def _is_figure(value: object) -> bool:
    if isinstance(value, list):
        return len(value) <= MOST_NUMBERS and all(map(_is_number, value))
    if isinstance(value, str):
        return len(value) <= LONGEST_FIGURE and " " not in value
    return isinstance(value, int | float)


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) or (
        isinstance(value, str) and bool(NUMBER.fullmatch(value))
    )


def _time(value: object) -> str:
    """As a prefix, or empty."""
    if found := DATE.match(text := str(value)):
        return f"{found[0]} "
    if found := KIBANA_DATE.match(text):
        month = MONTHS.index(found["month"]) + 1
        return f"{found['year']}-{month:02}-{found['day']:0>2} {found['time']} "
    if found := SINCE_1970.match(text):
        return f"{datetime.fromtimestamp(int(found[0]), timezone.utc):%Y-%m-%d %H:%M:%S} "
    return ""
