"""`specprof tune -- SERVER` on a small server: what is sent, what is kept, and what goes wrong."""

import json
import os
import shutil
import signal
import sys

import psutil
import pytest

from tests.support import cli
from tests.support.tuning_runs import SMALL_SERVER, SmallSweep, living

pytestmark = pytest.mark.process
ONE_RUN = ("--lengths", "2", "--concurrency", "1")


@pytest.fixture
def sweep(tmp_path):
    sweep = SmallSweep(tmp_path)
    yield sweep
    survivors = sweep.survivors()
    for pid in survivors:
        os.kill(pid, signal.SIGKILL)
    assert survivors == []


def is_measured(prompt):
    return prompt.startswith(("question", "own"))


def assert_no_process_got_a_prompt_twice(sweep):
    assert all(len(set(prompts)) == len(prompts) for prompts in sweep.prompts_by_process())


def test_each_length_gets_the_same_prompts_and_the_folder_gives_the_same_result(sweep):
    result = sweep.run("--lengths", "2,4", "--json", server=("--stray", "polite"))
    assert result.returncode == 0, result.stderr
    assert sweep.started_lengths() == [0, 2, 4]
    assert sweep.finished() == ["k2-c1", "k2-c2", "k4-c1", "k4-c2", "plain-c1", "plain-c2"]
    assert_no_process_got_a_prompt_twice(sweep)
    measured = [list(filter(is_measured, prompts)) for prompts in sweep.prompts_by_process()]
    assert [len(prompts) for prompts in measured] == [32] * 3
    assert len({(frozenset(each[:16]), frozenset(each[16:])) for each in measured}) == 1
    assert not any(is_measured(prompts[0]) for prompts in sweep.prompts_by_process())

    recording = sweep.recording("k2-c2")
    client = recording.facts.client
    assert (client["draft_length"], client["concurrency"], client["requests"]) == (2, 2, 16)
    assert min(client["first_token_ms"], client["token_ms"], client["tokens_per_s"]) > 0
    assert recording.windows["delivered"].sum() == 16 * 8  # and so none of the warm-up
    tuning = json.loads(result.stdout)
    assert {cell["k"] for cell in tuning["cells"] if not cell["is_estimate"]} >= {2, 4}
    assert json.loads(cli.run("tune", sweep.folder, "--json").stdout) == tuning
    kept = b"".join(path.read_bytes() for path in sweep.folder.rglob("*") if path.is_file())
    for text in ("question", "an answer"):
        assert text not in kept.decode("latin-1") + result.stdout + result.stderr


def test_the_forecast_chooses_the_lengths_and_a_finished_sweep_starts_nothing(sweep):
    words = [word for word in sweep.words("--concurrency", "1") if word not in ("-o", sweep.folder)]
    first = cli.run(*words, cwd=sweep.home)
    assert first.returncode == 0, first.stderr
    plain, *lengths = sweep.started_lengths()
    assert plain == 0 < len(lengths) == len(set(lengths))
    assert cli.run(*words, cwd=sweep.home).stdout == first.stdout != ""
    assert sweep.started_lengths() == [plain, *lengths]


def test_with_few_prompts_the_server_is_restarted_before_it_gets_one_twice(tmp_path):
    sweep = SmallSweep(tmp_path, prompts=5)
    result = sweep.run("--lengths", "2")
    assert "too few prompts" in result.stderr
    assert sweep.started_lengths() == [0, 0, 2, 2]
    assert_no_process_got_a_prompt_twice(sweep)


@pytest.mark.parametrize(("method", "starts"), [("suffix", [0, 2, 2]), ("ngram", [0, 2])])
def test_an_own_load_gets_a_new_server_only_where_the_lookup_may_keep_a_cache(
    sweep, method, starts
):
    sweep.script = shutil.copy(SMALL_SERVER, sweep.home / "vllm")  # so that its flags are read
    flags = f"""--speculative-config '{{"method":"{method}","num_speculative_tokens":{{k}}}}'"""
    result = sweep.run("--lengths", "2", "--load", sweep.load_command(), flags=flags)
    assert result.returncode == 0, result.stderr
    assert sweep.started_lengths() == starts
    users = [entry["body"]["user"] for entry in sweep.entries("body") if "user" in entry["body"]]
    assert [user.split()[0] for user in users[::4]] == ["1", "2", "1", "2"]
    assert sweep.recording("k2-c2").facts.client == {"draft_length": 2, "concurrency": 2}
    assert "a private answer" not in result.stdout + result.stderr


def test_it_goes_on_past_a_server_that_exits_or_crashes(sweep):
    faults = ("--exits-at", 1, "--crashes-at", 3, "--stray", "polite")
    result = sweep.run("--lengths", "1,3,4", server=faults)
    assert result.returncode == 0, result.stderr
    assert sweep.finished() == ["k4-c1", "k4-c2", "plain-c1", "plain-c2"]
    assert "it did not start: the server exited with status 1" in result.stderr
    assert "no memory is left" in result.stderr
    assert "no memory is left" in (sweep.folder / "logs/k1.log").read_text()
    assert "concurrency 1 failed: the server was killed by signal 9" in result.stderr
    assert "tries them again: k1-c1, k1-c2, k3-c1, k3-c2" in result.stderr


def test_a_server_that_is_never_ready_is_ended_and_without_the_plain_one_nothing_follows(sweep):
    result = sweep.run(*ONE_RUN, "--start-timeout", 1, server=("--hangs-at", 0))
    cli.assert_user_error(result, "not ready within --start-timeout 1", "the plain server could")
    assert 2 not in sweep.started_lengths()


def test_flags_without_effect_give_no_run_and_corrected_ones_use_the_plain_runs(sweep):
    result = sweep.run("--lengths", "2", flags="--ignored {k}")
    cli.assert_user_error(result, "did not speculate", "The plain runs are kept")
    assert sweep.finished() == ["plain-c1", "plain-c2"]
    assert sweep.run("--lengths", "2").returncode == 0
    assert sweep.started_lengths() == [0, 0, 2]


def test_a_plain_server_that_speculates_is_no_baseline(sweep):
    result = sweep.run(*ONE_RUN, server=("--speculative-config", '{"num_speculative_tokens": 3}'))
    cli.assert_user_error(result, "without the flags of --with")
    assert sweep.finished() == []


def test_a_load_command_that_fails_gives_no_run(sweep):
    result = sweep.run(*ONE_RUN, "--load", "sh -c 'echo a private answer; exit 3'")
    cli.assert_user_error(result, "--load exited with status 3", "plain-c1-load.log")
    assert "private" not in result.stderr
    assert sweep.finished() == []


def test_a_refused_prompt_is_left_out_and_not_quoted(sweep):
    sweep.write_traffic([*(f"question {n}" for n in range(5)), "a private one, too long"])
    result = sweep.run(*ONE_RUN, "--max-tokens", 9, "--chat", server=("--background",))
    assert result.returncode == 0, result.stderr
    assert "refused 1 of 6 requests with status 400" in result.stderr
    assert "private" not in result.stderr
    assert sweep.recording("k2-c1").facts.client["requests"] == 5
    assert {entry["path"] for entry in sweep.entries("path")} == {"/v1/chat/completions"}


def test_only_specprofs_key_is_sent_and_through_no_proxy(sweep):
    proxies = dict.fromkeys(
        ("HTTP_PROXY", "http_proxy", "ALL_PROXY"), f"http://127.0.0.1:{sweep.port}"
    )
    others = {"OPENAI_API_KEY": "other-key", "OPENAI_ORG_ID": "other-org", "OPENAI_LOG": "debug"}
    environment = os.environ | proxies | others | {"NO_PROXY": "", "no_proxy": ""}
    server = ("--api-key", "the-right-key")
    cli.assert_user_error(sweep.run(*ONE_RUN, server=server, env=environment), "Set SPECPROF_API")
    result = sweep.run(*ONE_RUN, server=server, env=environment | {"SPECPROF_API_KEY": server[1]})
    assert result.returncode == 0, result.stderr
    assert "other-" not in sweep.journal.read_text()
    assert {entry["path"] for entry in sweep.entries("path")} == {"/v1/completions"}  # not a URL
    assert not any(text in result.stderr for text in ("question", "the-right-key"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_a_signal_leaves_no_process_and_no_cut_run_and_the_same_command_goes_on(sweep, number):
    (stall := sweep.home / "stall").touch()
    words = sweep.words("--lengths", "2", server=("--stalls-while", stall, "--stray", "polite"))
    with cli.started(*words) as tune:
        cli.wait_until(
            lambda: any(e["length"] and is_measured(e["prompt"]) for e in sweep.entries("prompt"))
        )
        tune.process.send_signal(number)
        code = tune.process.wait(60)
    if number == signal.SIGKILL:
        cli.wait_until(lambda: not sweep.survivors())
    else:
        assert (code, sweep.survivors()) == (128 + number, [])
        assert "the same command goes on" in tune.stderr
    assert sorted(os.listdir(sweep.folder))[1:] == [
        "logs",
        "plain-c1.specprof",
        "plain-c2.specprof",
    ]

    stall.unlink()
    assert cli.run(*words).returncode == 0
    assert sweep.started_lengths() == [0, 2, 2]
    assert sweep.finished() == ["k2-c1", "k2-c2", "plain-c1", "plain-c2"]


def test_a_second_ctrl_c_kills_what_ignores_the_first(sweep):
    with cli.started(*sweep.words(*ONE_RUN, server=("--stray", "deaf", "--hangs-at", 0))) as tune:
        server, _, stray = cli.wait_until(lambda: sweep.entries("started"))[0]["started"]
        tune.process.send_signal(signal.SIGINT)
        cli.wait_until(lambda: not living([server]))
        assert living([stray])
        tune.process.send_signal(signal.SIGINT)
        assert tune.process.wait(60) == 130


def test_killing_specprof_ends_the_load_command_and_its_children(sweep):
    load = f"sh -c 'setsid {sys.executable} -c \"import time; time.sleep(300)\" & wait'"
    with cli.started(*sweep.words(*ONE_RUN, "--load", load)) as tune:

        def family_once_loading():
            family = psutil.Process(tune.process.pid).children(recursive=True)
            return len(family) >= 5 and [each.pid for each in family]  # with the two keepers

        pids = cli.wait_until(family_once_loading)
    cli.wait_until(lambda: not living(pids))


def test_a_folder_takes_more_runs_of_its_own_kind_and_no_others(sweep):
    assert sweep.run("--lengths", "2", "--concurrency", "2").returncode == 0
    for result, phrase in [
        (sweep.run(server=("--ignored", 1)), "another server command"),
        (sweep.run(flags='--speculative-config {"num_speculative_tokens":{k}}'), "other flags"),
        (sweep.run("--max-tokens", 5), "other traffic"),
    ]:
        cli.assert_user_error(result, phrase)
    assert sweep.started_lengths() == [0, 2]

    assert sweep.run("--lengths", "2,3").returncode == 0
    plain_at_2, _, plain_at_1, _, both = (
        list(filter(is_measured, prompts)) for prompts in sweep.prompts_by_process()
    )
    assert (set(both[:16]), set(both[16:])) == (set(plain_at_1), set(plain_at_2))
    assert_no_process_got_a_prompt_twice(sweep)
