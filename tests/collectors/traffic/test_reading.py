"""Reading traffic: its shapes, its encodings, its tokenizer, and what is refused."""

import gzip
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from specprof.collectors.traffic import exchanges, halves, json_values
from specprof.collectors.traffic import reading as traffic_file
from specprof.collectors.traffic.reading import read_traffic
from specprof.collectors.traffic.tokenizer import load_tokenizer
from specprof.collectors.user_files import UserFile
from specprof.errors import SpecprofError
from tests.support.packing import PACKERS
from tests.support.tokenizer import DESCRIPTION, UNKNOWN_PART, WORDS, write_tokenizer

PAIR = {"prompt": "a b", "completion": "c é"}
USER, ASSISTANT = {"role": "user", "content": "a b"}, {"role": "assistant", "content": "c é"}
CHAT_REPLY = {"choices": [{"message": ASSISTANT, "finish_reason": "stop"}]}
BATCH_IN = {"custom_id": "x", "body": {"messages": [USER]}}
BATCH_OUT = {"custom_id": "x", "response": {"status_code": 200, "body": CHAT_REPLY}, "error": None}
PLAIN, CHAT = "<s> a b [ c é ]", "<s> user a b </s> assistant [ c é </s> ]"


@pytest.fixture
def tokenizer(tmp_path):
    return load_tokenizer(write_tokenizer(tmp_path))


def jsonl(*lines):
    return "".join(f"{json.dumps(line, ensure_ascii=False)}\n" for line in lines).encode()


def read(data, tokenizer):
    """The tokens as words, with each completion in brackets; and the notices."""
    traffic, notices = read_traffic(io.BufferedReader(io.BytesIO(data)), "t.jsonl", tokenizer)
    words = [WORDS[token] for token in traffic.tokens]
    for start, end in zip(traffic.completion_starts, traffic.completion_ends, strict=True):
        words[start] = f"[ {words[start]}"
        words[end - 1] += " ]"
    return " ".join(words), notices


def parts(*texts):
    return [{"type": "text", "text": text} for text in texts]


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ([PAIR], PLAIN),
        ([{"input": "a b", "output": "c é"}], PLAIN),
        ([{"prompt": "a b", "response": "c é", "custom_id": 1}], PLAIN),
        ([{"instruction": "a", "input": "b", "output": "c é"}], PLAIN),
        ([{"prompt": "a b", "choices": [{"text": "c é", "finish_reason": "length"}]}], PLAIN),
        ([{"prompt": "a b", "echo": True, "choices": [{"text": "a b c é"}]}], PLAIN),
        (
            [{"prompt": "a", "choices": [{"text": "c", "finish_reason": "stop"}]}],
            "<s> a [ c </s> ]",
        ),
        (
            [
                {
                    "prompt": ["a", "b"],
                    "choices": [{"index": 1, "text": "d"}, {"index": 0, "text": "c"}],
                }
            ],
            "<s> b [ d ] <s> a [ c ]",
        ),
        ([{"messages": [USER, ASSISTANT, USER]}], CHAT),
        ([{"messages": [USER | {"content": parts("a", "b")}, ASSISTANT]}], CHAT),
        ([{"messages": [USER], "completion": "c é"}], CHAT),
        ([{"prompt": [USER], "completion": [ASSISTANT]}], CHAT),
        (
            [
                {
                    "conversations": [
                        {"from": "human", "value": "a b"},
                        {"from": "gpt", "value": "c é"},
                    ]
                }
            ],
            CHAT,
        ),
        ([{"request": {"messages": [USER]}, "response": CHAT_REPLY}], CHAT),
        ([BATCH_IN | BATCH_OUT], CHAT),
        ([BATCH_IN, BATCH_OUT], CHAT),
        ([BATCH_OUT, BATCH_IN], CHAT),
        (
            [{"system": "d", "messages": [USER, ASSISTANT, USER, ASSISTANT]}],
            "<s> system d </s> user a b </s> assistant [ c é </s> ] "
            "user a b </s> assistant [ c é </s> ]",
        ),
        (  # the history of a logged request was generated on another line
            [{"request": {"messages": [USER, ASSISTANT, USER]}, "response": CHAT_REPLY}],
            "<s> user a b </s> assistant c é </s> user a b </s> assistant [ c é </s> ]",
        ),
    ],
)
def test_shapes_of_text(tokenizer, lines, expected):
    assert read(jsonl(*lines), tokenizer) == (expected, [])


@pytest.mark.parametrize(
    "line",
    [
        {"prompt_token_ids": [1, 7, 8], "token_ids": [9, 11]},
        {"prompt": [1, 7, 8], "completion": [9, 11]},
        {"input_ids": [1, 7, 8], "response": {"text": "f", "output_ids": [9, 11]}},
        {"choices": [{"text": "f", "prompt_token_ids": [1, 7, 8], "token_ids": [9, 11]}]},
        {
            "request": {"messages": [USER]},
            "response": {
                "prompt_token_ids": [1, 7, 8],
                "choices": [CHAT_REPLY["choices"][0] | {"token_ids": [9, 11]}],
            },
        },
    ],
)
def test_token_ids_need_no_tokenizer_and_win_over_text(tokenizer, line):
    assert read(jsonl(line), None) == read(jsonl(line), tokenizer) == (PLAIN, [])


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.encode("utf-16-be"),
        lambda text: gzip.compress(text.encode("utf-16")),
        lambda text: ("\n" + text.replace("\n", "\n \n")).encode(),
        lambda text: text.rstrip().encode(),
        lambda text: b"".join(line.encode("utf-8-sig") for line in text.splitlines(True)),
    ],
)
def test_how_a_file_was_saved_changes_nothing(tokenizer, save):
    assert read(save(jsonl(PAIR, PAIR).decode()), tokenizer) == (f"{PLAIN} {PLAIN}", [])


def test_odd_text_stays_text(tokenizer):
    content = "{{1/0}} a\u2028b \ud83d"
    line = json.dumps({"messages": [USER | {"content": content}, ASSISTANT]})
    data = line.replace("\\u2028", "\u2028").encode()
    assert read(data, tokenizer) == (CHAT.replace("a b", "? a b ?"), [])


@pytest.mark.parametrize(
    ("bad", "phrase"),
    [
        (b'{"prompt": "secret', "is not JSON"),
        (b'"secret"', "is not a JSON object"),
        (b'{"prompt": "secret \xe9", "completion": "a"}', "is not UTF-8"),
        (b'{"a": ' + b"[" * 100_000, "nests too deeply"),
        ({"prompt": "secret"}, "has no completion"),
        ({"messages": [USER]}, "has no completion"),
        ({"completion": "secret"}, "has no prompt"),
        ({"prompt": "secret", "completion": 3}, "a number"),
        ({"prompt": {"secret": "a"}, "completion": "a"}, "an object with no content"),
        ({"messages": [USER, "secret"]}, "without a"),
        ({"prompt": "a", "choices": [{"delta": {"content": "secret"}}]}, "stream"),
        ({"prompt": "a", "choices": []}, "choices"),
        ({"prompt": ["a", "b"], "choices": [{"text": "secret"}]}, "do not pair up"),
        ({"prompt_token_ids": [1, -1], "token_ids": [1]}, "token ids"),
        ({"prompt_token_ids": [1], "token_ids": [2**31]}, "token ids"),
        ({"prompt_token_ids": [1], "token_ids": [1, "secret"]}, "token ids"),
        (BATCH_OUT, "cat INPUT OUTPUT"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_line_is_named_by_number_and_not_quoted(tokenizer, bad, phrase):
    bad = bad + b"\n" if isinstance(bad, bytes) else jsonl(bad)
    with pytest.raises(SpecprofError, match=rf"^line 3 of t\.jsonl .*{phrase}") as caught:
        read(jsonl(PAIR) + b"\n" + bad + jsonl(PAIR), tokenizer)
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"\n", "no completed request"),
        (jsonl(PAIR), "line 1 .* Add --tokenizer"),
        (jsonl(BATCH_IN), "line 1 .* other half"),
        (jsonl(BATCH_IN, BATCH_IN), "line 2 .* custom_id of line 1"),
        (gzip.compress(b"\n" * 9, mtime=0)[:-4], "cut short or damaged"),
    ],
)
def test_files_that_cannot_be_replayed(data, message):
    with pytest.raises(SpecprofError, match=message):
        read(data, None)


@pytest.mark.parametrize("start", [b'{"prompt": "', b'[{"prompt": "', b'{"prompt": [1'])
def test_a_long_line_is_refused_before_the_rest_is_read(monkeypatch, start):
    monkeypatch.setattr(json_values, "MOST_LINE_CHARACTERS", 300_000)
    file = io.BytesIO(start + b",1" * 10**6)
    with pytest.raises(SpecprofError, match=r"line 1.* is longer than 300,000 characters"):
        read_traffic(file, "long", None)
    assert file.tell() < 500_000


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ({"prompt": "é" * 300, "completion": "a " * 250}, "bytes of text in one request"),
        ({"messages": [USER, ASSISTANT] * 40}, "bytes of text in one request"),
        ({"messages": [USER, ASSISTANT] * 51}, "over 100 messages"),
        ({"prompt": [], "choices": [{"text": ""}] * 10_001}, "over 10,000 choices"),
        ({"prompt": [1] * 900, "completion": [1] * 101}, "over 1,000 tokens"),
        ({"prompt": [1] * 100, "choices": [{"token_ids": [1]}] * 10}, "once for each choice"),
    ],
)
def test_one_line_has_limits_in_every_shape(tokenizer, monkeypatch, line, message):
    monkeypatch.setattr(traffic_file, "MOST_TEXT_BYTES", 1000)
    monkeypatch.setattr(traffic_file, "MOST_LINE_TOKENS", 1000)
    monkeypatch.setattr(exchanges, "MOST_MESSAGES", 100)
    with pytest.raises(SpecprofError, match=f"^line 301 .*{message}"):
        read(jsonl(*[PAIR] * 300, line), tokenizer)


def test_halves_that_wait_are_limited_and_joined_ones_free_their_room(tokenizer, monkeypatch):
    monkeypatch.setattr(halves, "MOST_WAITING_CHARACTERS", 1500)
    assert read(jsonl(*[BATCH_IN, BATCH_OUT] * 9), tokenizer)[0] == " ".join([CHAT] * 9)
    with pytest.raises(SpecprofError, match=r"line 3 .* smaller batch"):
        read(jsonl(*(BATCH_IN | {"custom_id": n} for n in range(9))), tokenizer)


CONVERSATION = {"messages": [USER, ASSISTANT]}


@pytest.mark.parametrize("pack", PACKERS.values(), ids=PACKERS)
@pytest.mark.parametrize(
    "text",
    [
        json.dumps([CONVERSATION] * 2),
        json.dumps([CONVERSATION] * 2, indent=2),
        json.dumps([CONVERSATION]) * 2,
        json.dumps(CONVERSATION, indent=2) * 2,
        json.dumps([[USER, ASSISTANT]] * 2),
        f"{json.dumps([USER, ASSISTANT], sort_keys=True)}\n" * 2,
        f"[]\n[{json.dumps(CONVERSATION)},\n{json.dumps(CONVERSATION)},\n]",
    ],
    ids=range(7),
)
def test_arrays_and_indented_objects_read_like_lines(tokenizer, text, pack):
    assert read(pack(text.encode()), tokenizer) == (f"{CHAT} {CHAT}", [])


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=9),
    lambda inner: st.lists(inner, max_size=3),
    max_leaves=6,
)


@given(st.lists(VALUES, min_size=1, max_size=4), st.integers(1, 9), st.booleans(), st.booleans())
def test_where_a_read_ends_changes_nothing(values, size, is_indented, is_ascii):
    items = [{"a": value} for value in values]
    text = json.dumps(items, indent=1 if is_indented else None, ensure_ascii=is_ascii)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_values, "READ_CHARACTERS", size)
        found = list(json_values.placed_objects(UserFile(io.BytesIO(text.encode()), "t")))
    assert [(place.item, item) for place, item in found] == list(enumerate(items, 1))


@pytest.mark.parametrize(
    ("end", "message"),
    [
        ("", "line 1 of t.jsonl starts an array that is cut short"),
        (",", "line 1 of t.jsonl starts an array that is cut short"),
        (',\n{"prompt": "secr', r"item 2 \(line 3\) of t.jsonl is not JSON"),
        (',\n"secret"]', r"item 2 \(line 3\) of t.jsonl is not a JSON object"),
        (',\n{"prompt": "secret"}]', r"item 2 \(line 3\) of t.jsonl has no completion"),
        (' {"prompt": "secret"}]', "item 1 .* is not followed by a comma"),
    ],
)
def test_a_bad_item_is_named_by_number_and_not_quoted(tokenizer, end, message):
    with pytest.raises(SpecprofError, match=message) as caught:
        read(f"[\n{json.dumps(PAIR)}{end}".encode(), tokenizer)
    assert "secr" not in str(caught.value)


def test_an_array_is_not_held_in_memory():
    file = io.BytesIO(json.dumps([PAIR] * 50_000).encode())
    next(json_values.placed_objects(UserFile(file, "t")))
    assert file.tell() < 400_000 < len(file.getvalue()) / 4


def test_sharegpts_conversations_without_a_reply_are_left_out(tokenizer):
    asks, answers = {"from": "human", "value": "a b"}, {"from": "bing", "value": "c é"}
    items = [{"conversations": each} for each in ([asks], [asks, answers], [], [answers])]
    words, (notice,) = read(json.dumps(items).encode(), tokenizer)
    assert words == CHAT
    assert notice.startswith("item 1 (line 1) and 2 more have a conversation with no reply")


def test_mt_benchs_answers_are_joined_with_their_questions(tokenizer):
    question = {"question_id": 81, "category": "writing", "turns": ["a b", "a b"]}
    answer = {"question_id": 81, "choices": [{"index": 0, "turns": ["c é", "c é"]}]}
    expected = read(jsonl({"messages": [USER, ASSISTANT] * 2}), tokenizer)
    assert read(jsonl(question, answer), tokenizer) == expected
    assert read(jsonl(answer, question), tokenizer) == expected
    with pytest.raises(SpecprofError, match="MT-Bench question, and its answers are in another"):
        read(jsonl(question), tokenizer)
    with pytest.raises(SpecprofError, match="do not pair up"):
        read(jsonl(question | {"turns": ["a"]}, answer), tokenizer)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-32-be"])
def test_text_that_leaves_ascii_only_late_keeps_its_tokens(tokenizer, encoding):
    text = jsonl(PAIR | {"completion": "c"}).decode() + " " * 10**6 + jsonl(PAIR).decode()
    assert read(text.encode(encoding), tokenizer) == (f"<s> a b [ c ] {PLAIN}", [])


def test_batches_join_up_until_the_limit_on_tokens(tokenizer, monkeypatch):
    monkeypatch.setattr(traffic_file, "BATCH_SIZE", 10)
    monkeypatch.setattr(traffic_file, "MOST_TOKENS", 25)
    assert read(jsonl(*[PAIR] * 5), tokenizer)[0] == " ".join([PLAIN] * 5)
    with pytest.raises(SpecprofError, match=r"line 6 .* past 25 tokens"):
        read(jsonl(*[PAIR] * 9), tokenizer)


CALL = {"role": "assistant", "content": None, "tool_calls": [{"function": {"arguments": "{}"}}]}
IMAGE = USER | {"content": [*parts("a"), {"type": "image_url", "image_url": {}}]}


@pytest.mark.parametrize(
    ("line", "phrase"),
    [
        ({"prompt": "a", "error": {"code": 500}}, "failed"),
        ({"messages": [USER, CALL]}, "tool calls"),
        ({"messages": [IMAGE, ASSISTANT]}, "not text"),
        (PAIR | {"usage": {"total_tokens": 6}}, "Check the tokenizer"),
    ],
)
def test_what_is_not_replayed_exactly_is_said(tokenizer, line, phrase):
    _, (notice,) = read(jsonl(PAIR | {"usage": {"total_tokens": 5}}, line, line), tokenizer)
    assert notice.startswith("line 2 and 1 more have")
    assert phrase in notice


@pytest.mark.parametrize(
    ("template", "reason"),
    [
        (None, "has no chat template"),
        ("{{ raise_exception(messages[0].content) }}", "failed on them"),
        ("{% broken", "failed on them"),
        ("{{ strftime_now.__class__.__mro__ }}", "failed on them"),  # only the sandbox stops it
    ],
)
def test_without_a_working_template_messages_are_plain_text(tmp_path, template, reason):
    tokenizer = load_tokenizer(write_tokenizer(tmp_path, template))
    words, (notice,) = read(jsonl({"messages": [USER, ASSISTANT]}), tokenizer)
    assert words == "<s> ? a b ? [ c é </s> ]"
    assert notice.endswith(reason)


def test_a_template_in_its_own_file_gets_the_requests_tools_and_switches(tmp_path):
    write_tokenizer(tmp_path)
    (tmp_path / "chat_template.jinja").write_text("{{ tools[0].name }} {{ mode }}")
    line = {"messages": [USER, ASSISTANT], "tools": [{"name": "f"}]}
    line["chat_template_kwargs"] = {"mode": "d"}
    tokenizer = load_tokenizer(str(tmp_path / "tokenizer.json"))
    assert read(jsonl(line), tokenizer) == ("f d [ c é </s> ]", [])


def test_tokenizers_that_cannot_be_read_name_the_fix(tmp_path):
    (tmp_path / "tokenizer.model").write_bytes(b"\n\x0e\n\x05<unk>")
    for name in (tmp_path, tmp_path / "tokenizer.model"):
        with pytest.raises(SpecprofError, match=r"SentencePiece.*token ids.*save_pretrained"):
            load_tokenizer(str(name))
    with pytest.raises(SpecprofError, match="there is no"):
        load_tokenizer(str(tmp_path / "missing"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_how_a_tokenizer_was_saved_changes_nothing(tmp_path, encoding):
    file = tmp_path / "mine.json"
    file.write_text(json.dumps(DESCRIPTION, ensure_ascii=False), encoding)
    assert read(jsonl(PAIR), load_tokenizer(str(file))) == (PLAIN, [])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (UNKNOWN_PART, r"tokenizers \d.* cannot read .*server's release of tokenizers"),
        # The next two make tokenizers 0.x panic.
        ({"normalizer": {"type": "Precompiled", "precompiled_charsmap": ""}}, "cannot read"),
        (
            {"post_processor": DESCRIPTION["post_processor"] | {"special_tokens": {}}},
            "cannot (read|encode)",
        ),
    ],
)
def test_a_damaged_tokenizer_is_an_error(tmp_path, changes, message):
    (tmp_path / "tokenizer.json").write_text(json.dumps(DESCRIPTION | changes))
    with pytest.raises(SpecprofError, match=message):
        read(jsonl(PAIR), load_tokenizer(str(tmp_path)))
