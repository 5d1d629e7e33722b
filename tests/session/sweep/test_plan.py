"""What `specprof tune` makes of its options, before it starts anything."""

import json
import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st

from specprof.errors import SpecprofError
from specprof.session.sweep.shares import dealt, overlap
from specprof.session.sweep.templates import Template
from tests.support import cli, in_process
from tests.support.tuning_runs import SmallSweep

CONFIG = {"method": "ngram", "model": "it's {name}; $HOME", "num_speculative_tokens": 3}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (
            "--steps {k} --tokens={k+1} --more { k + 2 }",
            ["--steps", "3", "--tokens=4", "--more", "5"],
        ),
        ("-md 'my models/$x `y` {0}' \\\n --n {k}", ["-md", "my models/$x `y` {0}", "--n", "3"]),
        ("""--config '{"n":{k}}'""", ["--config", '{"n":3}']),
        (r'--config "{\"n\":{k}}"', ["--config", '{"n":3}']),
        ('--config={"a": {"n": {k}}} --b', ['--config={"a": {"n": 3}}', "--b"]),
        (f"-sc {json.dumps(CONFIG).replace('3', '{k}')}", ["-sc", json.dumps(CONFIG)]),
    ],
)
def test_only_the_placeholder_changes(text, words):
    assert Template("--with", text, "k").words(3) == words


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        (("--with", "--steps 3"), "--with has no {k}"),
        (("--with", "--config '{k}"), "no closing quotation"),
        (("--with", "--config '{method:ngram,n:{k}}'"), "lost its quotes"),
        (("--with", """--config '{"n":{k}'"""), "JSON with a mistake"),
        (("--with", '--config {"n":{k},}'), "JSON with a mistake"),
        (("--load", "true {concurrency} | tee out"), "no shell reads it"),
        (("--load", "true 8"), "--load has no {concurrency}"),
        (("--load", " "), "--load is empty"),
        (("--load", "no-such-program {concurrency}"), "command not found: no-such-program"),
        (("--load", "true {concurrency}", "--max-tokens", 9), "--load or --max-tokens"),
        (("--load", "true {concurrency}", "--traffic", "t"), "--load or --traffic"),
        (("--traffic", "no-such-file"), "cannot read no-such-file"),
        (("--concurrency", 41), "too few different prompts for --concurrency 41: it has 40"),
        (("--requests", 1), "cannot keep 2 requests running"),
        (("--url", "ftp://localhost"), "not an http or https address"),
        (("--url", "127.0.0.1:99999"), "not an http or https address"),
        (("-o", "traffic.jsonl"), "is not a folder"),
        (("-o", "."), "has files that `specprof tune` did not make"),
        (("-o", "no/such/folder"), "cannot write no/such/folder"),
        (("--json", "--html"), "only one of"),
    ],
)
def test_a_mistake_is_named_before_anything_starts(tmp_path, options, phrase):
    sweep = SmallSweep(tmp_path)
    cli.assert_user_error(in_process.run(*sweep.words(*options), cwd=tmp_path), phrase)
    assert [path.name for path in tmp_path.iterdir()] == ["traffic.jsonl"]


@pytest.mark.parametrize(
    ("words", "phrase"),
    [
        ((), "name the runs to tune from"),
        (("a.log", "--lengths", "2"), "also needs --url, and --with, and --traffic or --load"),
        (("--url", "8000", "--with", "{k}", "--load", "true"), "needs the server's command"),
    ],
)
def test_half_of_a_command_is_told_what_it_lacks(words, phrase):
    cli.assert_user_error(in_process.run("tune", *words), phrase)


def test_mistakes_in_the_servers_command(tmp_path):
    sweep = SmallSweep(tmp_path)
    start = sweep.words()[: sweep.words().index("--") + 1]
    for server, phrase in [
        (("no-such-server",), "command not found"),
        ((sweep.traffic,), "Permission denied"),
        (("true", "--steps", "{k}"), "the server's command has {k}"),
        (("true", "--port", "1"), f"has --port 1, and --url has port {sweep.port}"),
    ]:
        cli.assert_user_error(in_process.run(*start, *server), phrase)


def test_a_url_at_which_something_answers_is_refused(tmp_path):
    sweep = SmallSweep(tmp_path)
    with socket.create_server(("127.0.0.1", sweep.port)):
        cli.assert_user_error(in_process.run(*sweep.words()), "something already answers")
    assert not sweep.folder.exists()


@pytest.mark.parametrize(
    ("prompts", "shares"),
    [
        (500, {1: range(16), 8: range(16, 80)}),
        (55, {1: range(11), 8: range(11, 55)}),
        (30, {1: range(6), 8: range(6, 30)}),
        (29, {1: range(16), 8: range(29)}),
    ],
)
def test_runs_shrink_before_they_share_prompts(prompts, shares):
    assert dealt(prompts, (1, 8), None, {}) == shares


@given(st.integers(1, 600), st.sets(st.integers(1, 64), min_size=1, max_size=5))
def test_every_share_fills_its_concurrency_and_with_enough_prompts_is_its_own(prompts, asked):
    concurrencies = sorted(asked)
    if prompts < concurrencies[-1]:
        with pytest.raises(SpecprofError, match="too few"):
            dealt(prompts, concurrencies, None, {})
        return
    shares = dealt(prompts, concurrencies, None, {})
    assert all(len(shares[each]) >= each and shares[each].stop <= prompts for each in asked)
    if prompts >= sum(max(6, 3 * each) for each in asked):
        assert not any(overlap(shares[a], shares[b]) for a in asked for b in asked if a != b)
