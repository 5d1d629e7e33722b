"""The client of tuning runs, against replies that are written out here."""

import json

import pytest

from specprof.collectors.endpoints.client import parse_address
from specprof.collectors.load.completions import Answer, Answers, LoadFailed, send
from specprof.collectors.load.warm_up import warm_up_bodies
from tests.support.replay import replay

PIECE, END = {"choices": [{"text": "a"}]}, {"choices": [{"text": "", "finish_reason": "stop"}]}
USAGE = {"choices": [], "usage": {"completion_tokens": 7}}


def stream(*chunks):
    return "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks).encode()


def sent(reply, login=""):
    with replay() as server:
        server.routes = {"/v1/completions": reply}
        address = parse_address(f"http://{login}{server.url}")
        return send(address, "m", [{"prompt": "private"}] * 3, 2, lambda _: None), server.requests


def test_the_figures_are_over_all_tokens_and_the_median_request():
    answers = Answers([Answer(11, 0.1, 1.0), Answer(31, 0.9, 1.0), Answer(1, 0.2, 0)], seconds=4)
    assert answers.client_facts() == pytest.approx(
        {"requests": 3, "tokens_per_s": 43 / 4, "token_ms": 50, "first_token_ms": 200}
    )


def test_a_client_that_needed_most_of_a_core_is_busy():
    assert [Answers(seconds=10, client_cpu_s=s).has_busy_client for s in (3, 9)] == [False, True]


def test_tokens_are_the_servers_count_and_never_a_count_of_pieces():
    assert [each.tokens for each in sent(stream(PIECE, END, USAGE))[0].answered] == [7] * 3
    assert sent(stream(PIECE, END))[0].client_facts().keys() == {"requests", "first_token_ms"}


def test_a_password_in_the_url_is_sent():
    _, requests = sent(stream(END), "me:pw@")
    assert {key for *_, key in requests} == {"Basic bWU6cHc="}


@pytest.mark.parametrize(
    ("reply", "phrase"),
    [
        (stream(PIECE), "broke off"),
        (stream(PIECE, {"error": {"message": "private"}}), "broke off"),
        (b"data: private\n\n", "broke off"),
        (b"<html>private</html>", "broke off"),
        (500, "status 500"),
        (401, "SPECPROF_API_KEY"),
        (400, "refused 3 of 3"),
    ],
)
def test_a_bad_reply_fails_the_load_and_is_not_quoted(reply, phrase):
    with pytest.raises(LoadFailed, match=phrase) as failure:
        sent(reply)
    assert "private" not in str(failure.value)


def test_warm_up_takes_the_traffics_sampling_and_none_of_its_text():
    like = {"messages": [{"content": "private"}], "stop": "private", "top_p": 0.9, "max_tokens": 99}
    bodies = [body for each in (1, 2, 11, 12) for body in warm_up_bodies(each, like)]
    assert len({body["messages"][0]["content"] for body in bodies}) == len(bodies) == 52
    assert {body["top_p"] for body in bodies} == {0.9}
    assert "private" not in str(bodies)
