"""A traffic file as requests to send."""

import gzip
import io
import json

import pytest

from specprof.collectors.traffic.prompts import Sending, read_prompts
from specprof.collectors.user_files import UserFile
from specprof.errors import SpecprofError
from tests.support.logs import PASTES

ASK, REPLY = {"role": "user", "content": "Why?"}, {"role": "assistant", "content": "So."}
PLAIN, CHAT = {"prompt": "Why?"}, {"messages": [ASK]}


def read(data, name="traffic.jsonl", **sending):
    if not isinstance(data, bytes):
        data = "".join(f"{json.dumps(line)}\n" for line in data).encode()
    return read_prompts(UserFile(io.BytesIO(data), name), Sending(**sending))


@pytest.mark.parametrize(
    ("line", "asked"),
    [
        (PLAIN, PLAIN),
        ("Why?", PLAIN),
        ({"text": "Why?"}, PLAIN),
        ({"prompt": "Why?", "completion": "So.", "prompt_token_ids": [1]}, PLAIN),
        ({"instruction": "Why?", "input": "", "output": "So."}, PLAIN),
        ({"prompt_token_ids": [1, 2], "token_ids": [3]}, {"prompt": [1, 2]}),
        (CHAT, CHAT),
        ([ASK, REPLY], CHAT),
        ([ASK | {"role": "User "}, REPLY | {"role": "Assistant"}], CHAT),
        ({"messages": [ASK, REPLY, ASK, REPLY]}, {"messages": [ASK, REPLY, ASK]}),
        (
            {"conversations": [{"from": "human", "value": "Why?"}, {"from": "gpt", "value": ""}]},
            CHAT,
        ),
        ({"messages": [{"role": "user", "content": [{"type": "text", "text": "Why?"}]}]}, CHAT),
        ({"question_id": 1, "turns": ["Why?", "And?"]}, CHAT),
        ({"custom_id": "a", "body": {"model": "other", "n": 4, **CHAT}}, CHAT),
        ({"request": CHAT, "response": {"choices": [{"message": REPLY}]}}, CHAT),
    ],
)
def test_each_shape_gives_its_prompt_and_never_its_answer(line, asked):
    assert read([line]) == ([{**asked, "max_tokens": 256}], [])


@pytest.mark.parametrize(
    ("data", "name"),
    [
        (b'["One?", "Two?"]', "prompts.json"),
        ('{"prompt": ["One?", "Two?"]}'.encode("utf-16"), "prompts.json"),
        (b"\xef\xbb\xbfOne?\r\n\r\nTwo?", "Prompts.TXT"),
        (gzip.compress(b"One?\nTwo?\n", mtime=0), "prompts.txt.gz"),
        (b'{"prompt": "One?"}\n{"prompt": "Two?"}\n', "prompts.txt"),
    ],
)
def test_files_as_people_save_them(data, name):
    assert [body["prompt"] for body in read(data, name)[0]] == ["One?", "Two?"]


def test_a_lines_own_settings_are_sent_unless_the_user_chose_others():
    line = {**PLAIN, "temperature": "0.7", "top_k": 5, "max_completion_tokens": 40.0, "user": "me"}
    line["seed"] = float("nan")
    assert read([line])[0] == [{**PLAIN, "temperature": 0.7, "top_k": 5, "max_tokens": 40}]
    chosen = read([line], max_tokens=9, temperature=0, as_chat=True)[0]
    assert chosen == [{**CHAT, "temperature": 0, "top_k": 5, "max_tokens": 9}]


def test_a_tool_call_is_sent_as_the_api_has_it():
    call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": '{"a": 1}'}}
    result = {"role": "tool", "content": "2", "tool_call_id": "1"}
    messages = [ASK, {"role": "assistant", "content": "", "tool_calls": [call]}, result]
    assert read([{"messages": messages}])[0][0]["messages"] == messages


def test_what_could_teach_a_cache_an_answer_is_left_out_and_counted():
    later_turn = {"messages": [ASK, REPLY, {"role": "user", "content": "And?"}]}
    answer = {"custom_id": "a", "response": {"body": {}}}
    bodies, notices = read([PLAIN, CHAT, later_turn, PLAIN, PLAIN, "", answer])
    assert bodies == [{**each, "max_tokens": 256} for each in (PLAIN, later_turn)]
    for phrase in (
        "repeated prompts, which are sent only once (2",
        "earlier turns",
        "empty",
        "answers",
    ):
        assert phrase in " ".join(notices)


@pytest.mark.parametrize(
    ("data", "phrase"),
    [
        (b"", "has no prompt"),
        ([PLAIN, {"private": "words"}], "line 2 of traffic.jsonl has no prompt"),
        (b"prompt,answer\nprivate,words\n", "seems to be CSV"),
        ([{"messages": [ASK, "private"]}], 'without a "role"'),
        ([PLAIN | {"temperature": "private"}], 'has a "temperature" that no server takes'),
        ((PASTES / "vllm_ngram.log").read_bytes(), "It is not traffic"),
    ],
    ids=range(6),
)
def test_a_bad_file_is_refused_and_not_quoted(data, phrase):
    with pytest.raises(SpecprofError, match=phrase) as refusal:
        read(data)
    assert "private" not in str(refusal.value)
