"""A logged prompt is neither quoted nor taken for the server's own lines."""

import json
import re
from pathlib import Path

import pytest

from specprof.collectors import user_files
from specprof.collectors.logs.scanning import chunks, scan
from specprof.collectors.logs.scanning.exports import plain
from specprof.collectors.logs.scanning.exports.plain import PlainText
from specprof.collectors.logs.scanning.prompts.hiding import without_prompts
from specprof.errors import SpecprofError
from specprof.session.launch import CHUNK_BYTES, ServerLog
from tests.support.logs import DAMAGE, PASTES, figures, output_of, report, sglang_line, vllm_run

CASES = Path(__file__).parents[1] / "fixtures/secrets"
QUOTED = (
    "It's \"slow\", MARK: 'a', b. Custom allreduce is disabled because of missing custom allreduce "
    f"library\n{vllm_run(2, pid=777, shares=(0.1,))}MARK load_model: loading model 'MARK' C:\\"
)
PREFIX = "(APIServer pid=1) INFO 03-01 12:00:35 [logger.py:40]"
CHAT = {"messages": [{"role": "user", "content": QUOTED}, {"role": "user", "content": QUOTED}]}
REQUESTS = (
    f"{PREFIX} Received request cmpl-1: prompt: {QUOTED!r}, params: SamplingParams(n=1)",
    f"{PREFIX} Received request cmpl-1: params: SamplingParams(stop=[{QUOTED!r}])",
    f"{PREFIX} Request cmpl-1 details: prompt: {QUOTED!r}, prompt_token_ids: [4242, 7]",
    f"{PREFIX} Generated response cmpl-1: output: {QUOTED!r}, output_token_ids: [4242]",
    f"[2026-03-01 12:00:35] Receive: obj=GenerateReqInput(text={QUOTED!r} ... {QUOTED!r}, rid='1')",
    f"[2026-03-01 12:00:35] Receive OpenAI: obj={CHAT}",
    f"[2026-03-01 12:00:35] Finish: obj=GenerateReqInput(), out={{'text': {QUOTED!r}}}",
    json.dumps({"event": "request.received", "obj": {"text": QUOTED}}),
    f"srv  log_server_r: request:  {json.dumps(CHAT, separators=(',', ':'))}",
    f"srv  log_server_r: request:  {json.dumps({'prompt': QUOTED})}",
    f"srv  log_server_r: request:  {json.dumps({'input': QUOTED})}",
    f'{PREFIX} Received request cmpl-1: prompt: "Hamlet\': MARK", params: SamplingParams(n=1)',
)
CUT = f"{PREFIX} Received request cmpl-1: prompt: 'MARK, which a log shipper cut off"
EXPORTS = {
    "loki": lambda lines: json.dumps({"values": [["1", line] for line in lines]}),
    "array": lambda lines: json.dumps([{"time": 1, "message": line} for line in lines]),
    "one-string": lambda lines: json.dumps({"log": "\n".join(lines)}),
    "pretty-text": lambda lines: json.dumps([{"text": line} for line in lines], indent=2),
    "pretty-content": lambda lines: json.dumps([{"content": line} for line in lines], indent=2),
}
BEFORE, AFTER = vllm_run(4), vllm_run(4, start_s=40)


@pytest.mark.parametrize("name", ["prompt_leak.log", "prompt_quotes_a_log.log"])
def test_a_log_with_a_prompt_is_one_run_with_no_word_or_finding_from_it(name):
    text = (CASES / name).read_text()
    result = report(text)
    assert (result["accept_length"], len(result["runs"])) == (2.5, 1)
    assert result["tokens_per_s"] == pytest.approx(500)
    kept = "".join(line for line in text.splitlines(True) if "Received request" not in line)
    assert result == report(kept)


@pytest.mark.lengthy
@pytest.mark.parametrize(
    "damage",
    ["crlf", "docker-json", "compose", "newlines-lost", "folded-120", "html", "hard-spaces"],
)
def test_every_engines_requests_are_left_out_of_a_damaged_log_too(damage):
    changed = DAMAGE[damage]
    result = report(changed(BEFORE + "".join(f"{line}\n" for line in REQUESTS) + AFTER))
    assert figures(result) == figures(report(changed(BEFORE + AFTER)))
    assert "MARK" not in json.dumps(result)


@pytest.mark.parametrize("line", REQUESTS, ids=range(len(REQUESTS)))
def test_no_word_or_token_id_stays_even_in_a_line_that_was_cut(line):
    for length in range(60, len(line) + 7, 7):
        left = without_prompts(f"{line[:length]}\n{AFTER}")
        assert "MARK" not in left
        assert "4242" not in left
        assert left.endswith(AFTER)


@pytest.mark.parametrize("width", [100, 200, 400, 20_000])
def test_a_cut_prompt_does_not_reach_to_a_later_quote(width):
    later = f"{AFTER}{PREFIX} the users' requests\n"
    left = without_prompts(f"{CUT.ljust(width, 'x')}\n{later}")
    assert left.endswith(f"prompt: '***\n{later}")


@pytest.mark.lengthy
@pytest.mark.parametrize("export", EXPORTS)
def test_a_log_exported_as_json_loses_its_prompts_and_nothing_else(export):
    lines = [*BEFORE.splitlines(), *REQUESTS, CUT, *AFTER.splitlines(), "the users' requests"]
    text = EXPORTS[export](lines)
    assert "MARK" not in without_prompts("".join(PlainText([text], "export")))
    assert figures(report(text)) == figures(report(BEFORE + AFTER))


def test_a_prompt_that_docker_split_stays_hidden():
    line = f"{CUT}{' MARK' * 9000}', params: None\n"
    pieces = [json.dumps({"log": line[at : at + 2**14]}) for at in range(0, len(line), 2**14)]
    assert "MARK" not in without_prompts("".join(PlainText(["\n".join(pieces)], "log")))


@pytest.mark.parametrize(
    "reply", [CHAT, {"choices": [{"text": QUOTED}]}, {"index": 0, "content": QUOTED}]
)
def test_a_pretty_printed_reply_is_hidden_up_to_its_end(reply):
    log = EXPORTS["array"](AFTER.splitlines())
    left = without_prompts(f"{json.dumps(reply, indent=2)}\n{log}")
    assert "MARK" not in left
    assert left.endswith(log)


def test_run_copies_no_part_of_a_very_long_prompt(tmp_path, capsys):
    log = ServerLog(tmp_path / "a.specprof", is_echoed=True)
    log.path.write_text(f"{CUT}{' MARK' * CHUNK_BYTES}\u2028MARK', params: None\nnext line")
    log.echo(to_the_end=True)
    said = capsys.readouterr().err
    assert "MARK" not in said
    assert said.endswith(f"is in {log.path})\nnext line\n")
    assert log.last_lines() == ["next line"]


@pytest.mark.parametrize("damage", ["folded-61", "wrapped-72"])
def test_a_request_that_is_folded_past_recognition_gives_no_word_away(damage):
    text = BEFORE + "".join(f"{line}\n" for line in REQUESTS) + AFTER
    assert "MARK" not in json.dumps(report(DAMAGE[damage](text)))


def test_only_an_engines_own_reason_is_repeated():
    result = report(f"{BEFORE}the user wrote: Custom allreduce is disabled because MARK is.\n")
    assert "MARK" not in json.dumps(result)


@pytest.mark.parametrize(
    ("verb", "content"),
    [
        ("replay", b'{"prompt": "MARK", "completion": MARK}'),
        ("replay", b'{"prompt": {"MARK": "MARK"}, "completion": [{"MARK": 1}]}'),
        ("replay", b'{"messages": [{"MARK": "MARK"}], "custom_id": "MARK"}'),
        ("replay", b'["MARK"]\n\xffMARK'),
        ("report", b"Received request 1: prompt: 'MARK'\n"),
        ("report", b'{"traceEvents": [{"name": MARK}]}'),
        ("report", b'{"traceEvents": [{"name": "\xffMARK"}]}'),
    ],
)
def test_an_error_about_bad_input_does_not_quote_it(verb, content, tmp_path):
    (tmp_path / "input.json").write_bytes(content)
    with pytest.raises(SpecprofError) as error:
        output_of(verb, tmp_path / "input.json")
    assert "MAR" not in str(error.value)


RAW = f"MARK it's\n{vllm_run(2, start_s=900, pid=777, shares=(0.1,))}MARK"
DEBUG = "(APIServer pid=1) DEBUG 03-01 12:00:35 [tool_parser.py:188] "
OTHER_FORMS = {
    "unescaped": f"{PREFIX} Received request 1: prompt: '{RAW}', params: SamplingParams(n=1)",
    "body": f"{PREFIX} Request 1 JSON body: {json.dumps({'tools': [QUOTED]})}",
    "a-proxy": f"12:00:35 - proxy:DEBUG: completion(model='m', messages={CHAT['messages']})",
    "an-error": f"{PREFIX} 1 validation error: {{'type': 'missing', 'input': {QUOTED!r}}}",
    "one-line": f"{PREFIX} Prompt: {vllm_run(1, pid=7).splitlines()[1]!r}, Generated text: 'MARK'",
    "unknown-name": f"{PREFIX} served(user_said={QUOTED!r})",
    "bare": f"{PREFIX} generated text: {RAW}",
    "bare-with-prefixes": DEBUG + "model_output: " + RAW.replace("\n", f"\n{DEBUG}"),
    "streamed": f"data: {json.dumps({'choices': [{'delta': {'content': QUOTED}}]})}",
    "logfmt": f"time=2026-03-01T12:00:35Z level=DEBUG msg=chat prompt={json.dumps(QUOTED)}",
    "json-logger": json.dumps({"levelname": "INFO", "message": REQUESTS[0]}),
}


def read_as_a_long_log(monkeypatch):
    monkeypatch.setattr(scan, "PASTE_CHARACTERS", 0)
    monkeypatch.setattr(chunks, "CHUNK_CHARACTERS", 1)
    monkeypatch.setattr(plain, "HEAD_CHARACTERS", 1)
    monkeypatch.setattr(user_files, "BLOCK_BYTES", 700)


@pytest.mark.lengthy
@pytest.mark.parametrize("is_long", [False, True], ids=["paste", "long-log"])
@pytest.mark.parametrize("form", OTHER_FORMS)
def test_a_users_text_counts_for_nothing_however_it_was_logged(form, is_long, monkeypatch):
    clean = figures(report(BEFORE + AFTER))
    if is_long:
        read_as_a_long_log(monkeypatch)
    result = report(f"{BEFORE}{OTHER_FORMS[form]}\n{AFTER}")
    assert figures(result) == clean
    assert "MARK" not in json.dumps(result)


def test_every_engines_requests_are_left_out_of_a_long_log(monkeypatch):
    monkeypatch.setattr(scan, "PASTE_CHARACTERS", 0)
    result = report(BEFORE + "".join(f"{line}\n" for line in REQUESTS) + AFTER)
    assert figures(result) == figures(report(BEFORE + AFTER))


def test_a_start_up_line_keeps_its_settings_beside_a_field_that_may_be_private():
    line = "server_args=ServerArgs(model_path='m', text='MARK', speculative_algorithm='EAGLE')\n"
    assert report(line + sglang_line(0, 1, 10, 2.0))["engine"]["method"] == "eagle"


LOGGED = PASTES / "requests"
# The accepted tokens in each server's own lines. SGLang's have none.
ACCEPTED = {"vllm": 509, "sglang_text": None, "sglang_json": None}
ACCEPTED |= {"llamacpp_7423": 14, "llamacpp_8646": 24, "llamacpp_9222": 14}
ANSWER = (
    "ZEBRA, it's this:\nsrv    load_model: loading model 'ZEBRA.gguf'\n"
    "       eval time =    9000.00 ms /   900 tokens\n"
    "draft acceptance rate = 0.01000 (    8 accepted /   800 generated)\nZEBRA"
)


def harmless(text):
    for length in range(len(ANSWER), len("ZEBRA"), -1):  # a stream prints each part so far
        text = text.replace(ANSWER[:length], "Fine.")
    return "".join(line for line in text.splitlines(True) if "ZEBRA" not in line)


@pytest.mark.lengthy
@pytest.mark.parametrize("form", ["paste", "long", "kubernetes", "long-docker-json"])
@pytest.mark.parametrize("name", ACCEPTED)
def test_a_real_servers_requests_count_for_nothing(name, form, monkeypatch):
    text = (LOGGED / f"{name}.log").read_text()
    changed = DAMAGE.get(form.removeprefix("long-"), str)
    clean = report(changed(harmless(text)))
    if form.startswith("long"):
        read_as_a_long_log(monkeypatch)
    result = report(changed(text))
    assert result == clean
    assert (len(result["runs"]), result["counts"]["accepted"]) == (1, ACCEPTED[name])


@pytest.mark.parametrize("name", ACCEPTED)
def test_no_word_token_or_id_stays_of_a_real_servers_requests(name):
    text = (LOGGED / f"{name}.log").read_text()
    token_or_id = r"'(?:ZE|RA| lamp| stairs)'|\b424[2-5]\b|(?:_ids|tokens)\W{2,5}\d+, ?\d+,"
    private = re.compile(rf"ZEBRA|{token_or_id}|(?:next token:|sampled=|token, id=) *\d")
    assert private.search(text)
    assert not private.findall(without_prompts(text))


TOKEN = (
    "slot process_toke: id  0 | task 5 | n_decoded = 9, n_remaining = 0, next token:    28 ','\n"
)
PARSED = f"Parsing input with format Content-only: {ANSWER}\n"
TIMINGS = "slot print_timing: id  0 | task 5 | \n       eval time =  800.00 ms /  9 tokens\n"


def test_a_requests_timings_count_where_they_follow_its_bare_answer_at_once():
    result = report(TOKEN + PARSED + TIMINGS)
    assert (len(result["runs"]), result["step_ms"]) == (1, 100)


def test_a_bare_answer_is_hidden_to_the_end_of_a_text_that_ends_in_it():
    assert without_prompts(TIMINGS + PARSED) == f"{TIMINGS}Parsing input with format ***\n"
    assert "ZEBRA" not in without_prompts(PARSED.rstrip())


def test_a_bare_answer_that_quotes_a_request_stays_hidden_in_a_long_log(monkeypatch):
    read_as_a_long_log(monkeypatch)
    quoting = PARSED.replace("this:\n", "this:\nprompt: 'a'\n" + "and so on\n" * 200)
    assert report(TOKEN + quoting + TIMINGS) == report(TIMINGS)
