"""The `replay` command."""

import gzip
import json
import sys
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from specprof.analysis.replay.earnings import Replay
from specprof.collectors.windows import Window, window_tables
from specprof.commands.replay import replay as command
from specprof.errors import SpecprofError
from specprof.model.facts import Facts
from specprof.recording.writer import Writer
from specprof.records import StepKind
from tests.support import cli
from tests.support.logs import vllm_run
from tests.support.paths import CASES
from tests.support.recordings import Step, write_recording

# After its first token, the completion copies the prompt: 12 tokens, in steps of 1 + the draft.
COPY = {"prompt_token_ids": list(range(20)), "token_ids": list(range(13))}
SWEEP = ("--ngram", "1-2", "--draft-length", "1,3")


@pytest.fixture
def traffic(tmp_path):
    path = tmp_path / "traffic.jsonl.gz"
    path.write_bytes(gzip.compress(json.dumps(COPY).encode()))
    return path


def replayed(*arguments):
    result = CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return result.stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "prompt_tokens", "completion_tokens"),
    [("replay_text_pair.jsonl", 5, 7), ("sharegpt_array.json", 11, 8)],
)
def test_the_cases_with_text(name, prompt_tokens, completion_tokens):
    words = CASES / "inputs" / name, "--tokenizer", "openai-community/gpt2", "--json"
    replay = json.loads(replayed(*words))
    counts = replay["requests"], replay["prompt_tokens"], replay["completion_tokens"]
    assert counts == (1, prompt_tokens, completion_tokens)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("mtbench_answer.jsonl", "is an MT-Bench answer, and its prompts are in another file"),
        ("sharegpt_array.json", "item 1 .* has text and no token ids. Add --tokenizer"),
    ],
)
def test_the_cases_that_lack_something_say_what(name, message):
    with pytest.raises(SpecprofError, match=message):
        replayed(CASES / "inputs" / name)


@pytest.mark.process
def test_it_sweeps_piped_traffic():
    replay = json.loads(cli.run("replay", "-", "--json", input=json.dumps(COPY)).stdout)
    assert replay["is_simulated"]
    assert (replay["requests"], replay["prompt_tokens"], replay["completion_tokens"]) == (1, 20, 13)
    assert len(replay["per_request"]) == len(replay["shared_cache"]) == 16
    (best,) = (each for each in replay["per_request"] if each["is_best"])
    assert (best["ngram_min"], best["ngram_max"], best["draft_length"]) == (1, 3, 8)
    counts = {"request_steps": 2, "drafts": 2, "drafted": 16, "accepted": 11, "drafted_past_end": 5}
    assert best["counts"] == counts
    assert best["tokens_per_s"] is None


def test_v2_pads_a_missing_draft(traffic):
    replay = json.loads(replayed(traffic, "--ngram", 32, "--lookup", "vllm-v2", "--json"))
    longest = replay["per_request"][-1]
    assert (longest["coverage"], longest["counts"]["drafted"]) == (0, 12 * 8)


def test_a_recording_gives_tokens_per_second(traffic, path):
    write_recording(path, [Step(batch=2)] * 40)  # 10 ms a step, at three draft tokens
    arguments = (traffic, *SWEEP, "--recording", path)
    shorter, same = json.loads(replayed(*arguments, "--json"))["per_request"]
    assert same["tokens_per_s"] == pytest.approx({"low": 800, "high": 800})
    assert 400 <= round(shorter["tokens_per_s"]["low"]) < shorter["tokens_per_s"]["high"]

    text = replayed(*arguments, "--baseline-tps", 250)
    assert "Every figure is simulated" in text
    assert "4.00 tokens per step and an estimated 800.0 tok/s at n-gram 1-2, draft 3" in text
    assert "With no drafts: an estimated 235.3 tok/s" in text  # 8 ms, and the lookup's 0.5


def test_a_step_that_could_be_free_sets_no_high_end():
    cost = SimpleNamespace(requests_at_once=2, step_ms=lambda *_: (1e-12, 10))
    assert Replay(1, 1, 1, [], cost).draft_free_tokens_per_s == (200, None)


def test_a_recording_without_decode_steps_is_refused(traffic, path):
    write_recording(path, [Step(kind=StepKind.PREFILL)] * 5)
    with pytest.raises(SpecprofError, match="no timed decode steps"):
        replayed(traffic, "--recording", path)


def test_a_log_is_refused_as_a_source_of_step_times(traffic, tmp_path):
    (log := tmp_path / "server.log").write_text(vllm_run())
    with pytest.raises(SpecprofError, match=r"server.log has only totals.*leave out --recording"):
        replayed(traffic, "--recording", log)


def test_a_recording_by_url_with_a_burst_gives_tokens_per_second(traffic, path):
    counts = {"request_steps": 400, "drafts": 400, "drafted": 1200, "accepted": 800}
    windows = [Window(at_ns=at * 10**10, running=2, step_ns=10**7, **counts) for at in range(12)]
    writer = Writer(path)
    writer.append(window_tables(windows), Facts(source="url"))
    write_recording(path, [Step()] * 5, writer=writer, source="url", burst={"steps": 5})
    _, same = json.loads(replayed(traffic, *SWEEP, "--recording", path, "--json"))["per_request"]
    assert same["tokens_per_s"] == pytest.approx({"low": 800, "high": 800})


@pytest.mark.process
def test_a_bad_line_is_a_user_error():
    result = cli.run("replay", "-", input="\n".join(map(json.dumps, [COPY, COPY, {}])))
    cli.assert_user_error(result, "line 3 of standard input has no prompt")


def test_traffic_without_a_decode_step_is_refused(traffic):
    traffic.write_text(json.dumps(COPY | {"token_ids": [1]}))
    with pytest.raises(SpecprofError, match="no decode step"):
        replayed(traffic)


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ([], "there is no file"),
        (["--ngram", "4-2"], "rising ranges from 1 to 32"),
        (["--draft-length", "4,x"], "--draft-length takes"),
        (["--baseline-tps", "9"], "Add --recording"),
    ],
)
def test_bad_arguments(options, phrase):
    with pytest.raises(SpecprofError, match=phrase):
        replayed("missing.jsonl", *options)


@pytest.mark.process
def test_without_a_recording_pandas_is_not_loaded(tmp_path):
    (tmp_path / "traffic.jsonl").write_text(json.dumps(COPY))
    listing_imports = (sys.executable, "-X", "importtime", "-m", "specprof")
    result = cli.run("replay", tmp_path / "traffic.jsonl", command=listing_imports)
    assert result.returncode == 0
    assert "| numpy" in " ".join(result.stderr.split())
    assert "| pandas" not in " ".join(result.stderr.split())
