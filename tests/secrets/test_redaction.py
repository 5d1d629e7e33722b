"""The rules by which text is cleaned, and that they leave other text alone."""

import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from specprof import redaction
from specprof.model.facts import Facts
from specprof.redaction import LONGEST_TEXT, plain_text, shareable_text

SCHEMES = ("https://", "s3://", "git+ssh://", "HTTP://", "https:/", "//", "")
LOGINS = (
    *("user:MARK", ":MARK", "MARK", "MARK:", "me@corp.example:MARK", "user:MARK%40%2F"),
    *(f"user:MARK{mark}MARK" for mark in ("@", "/", "#", "?", ":", "://", "'", ")", "&", "=")),
    "user:" + "MARK" * LONGEST_TEXT,
)
ENDINGS = ("", "?X-Amz-Signature=MARK/MARK&a=b", "#MARK", "?sig=" + "MARK" * LONGEST_TEXT)


def model_of(text):
    return Facts().updated({"model": text}).model


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_url_loses_its_login_and_signature_and_still_names_its_model(scheme):
    for login in LOGINS:
        for ending in ENDINGS:
            url = f"{scheme}{login}@models.example:8443/a/llama.gguf{ending}"
            assert model_of(url) == "llama.gguf", url
            sentence = plain_text(f"cannot read '{url}': it has gone")
            assert "MARK" not in sentence, url
            assert sentence.endswith("models.example:8443/a/llama.gguf': it has gone"), url


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.lists(st.sampled_from(["MARK", *"@/#?:=&%;[]'1"]), min_size=1, max_size=6))
def test_no_password_gets_out(pieces):
    url = f"https://user:MARK{''.join(pieces)}@host/m?user=a@b.example&sig=MARK"
    assert "MARK" not in f"{model_of(url)} {plain_text(f'see {url}, or')}"


@pytest.mark.parametrize(
    "text",
    [
        "https://user:MARKMARK",  # these three were cut to length by an older release
        "https://user:MARK/MARK",
        "https://" + "MARK" * 50,
        "https://user:MARK@[bad/x",
        "https://user:MARK@host",
        "llama.gguf?X-Amz-Signature=MARK",  # as wget names a file
        "/models/llama.gguf?sig=MARK",
        "--url=user:MARK@host",
    ],
)
def test_a_broken_url_gives_nothing_away(text):
    assert "MARK" not in f"{model_of(text)} {plain_text(text)}"


@pytest.mark.parametrize(
    "home",
    [
        *("/home/MARK", "/Users/MARK", "/root", "/var/home/MARK", "/mnt/c/Users/MARK", "~MARK"),
        *(r"C:\Users\MARK", r"C:\\Users\\MARK", "C:/Users/MARK", "/lustre/users/MARK"),
        "/srv/MARK's own",
    ],
)
def test_a_home_folder_becomes_a_tilde(home, monkeypatch):
    monkeypatch.setenv("HOME", "/srv/MARK's own")
    assert shareable_text(f"cannot read {home}/a/b.log: gone") == "cannot read ~/a/b.log: gone"
    assert model_of(f"{home}/models/llama/") == "llama"


def test_other_places_of_a_home_folder(monkeypatch):
    assert shareable_text(r"in C:\Users\MARK Smith\m") == r"in ~\m"
    cached = "/.cache/huggingface/hub/models--org--m/snapshots/0a1b"
    assert shareable_text(f"at /data/MARK{cached}") == f"at ~{cached}"
    assert model_of("/home/MARK") == "~"
    monkeypatch.setenv("HOME", "/")
    assert shareable_text("/a/b") == "/a/b"


def test_every_fact_is_cleaned():
    text = "https://u:MARK@host/a /home/MARK/b api_key='MARK'"
    facts = {
        **dict.fromkeys(("version", "method", "device", "ended", "label"), text),
        **{name: [text] for name in ("notices", "drafters", "kernels")},
        **{name: {text: text} for name in ("absent", "estimated", "server_warnings")},
        **{name: {text: text, "problem": text} for name in ("burst", "continuous")},
        "hardware": {text: text, "driver": text, "gpus": [{"index": 0, "name": text}]},
        "host_functions": {
            "functions": [{"name": text, "file": text, "caller": text, "samples": 1}]
        },
        "settings": {"draft": text, "hf_token": "MARK", "max_tokens": "64"},
        "nodes": [{"name": text, "lost": text}],
    }
    cleaned = Facts().updated({**facts, "runs": [facts]})
    assert "MARK" not in repr(cleaned)
    assert cleaned.settings == {
        "draft": "https://***@host/a ~/b api_key=***",
        "hf_token": "***",
        "max_tokens": "64",
    }


@pytest.mark.parametrize(
    "text",
    [
        "meta-llama/Llama-3.1-8B:Q4_K_M",
        "open it at https://ui.perfetto.dev, or give ray://HOST:PORT.",
        "cannot reach http://[::1]:8000/prefix (refused). Is it up?",
        "ssh -L 9:127.0.0.1:9 -N -p 2222 me@2001:470::1",
        "void nccl::kernel<(a?1:2)>@plt",
        "Set SPECPROF_API_KEY to its API key; api_key=None, eos_token='</s>', 120 tok/s",
        "/data/me@corp.example/rooted/homework/a.log",
        "pip install git+https://github.com/huggingface/transformers.git@main",
        "https://huggingface.co/org/model@main/config.json or org/model@main/config.json",
        "vllm/vllm-openai:v0.9@sha256:0a1b2c3d ubuntu:24.04@sha256:0a1b2c3d",
        "out = x[:,0]@w + y[1:n].T@w",
        "signature=inspect.signature(fn), secret=load(path), kernel<signature=3>",
        "run:1@4k.log does not exist, and neither does secret=1.json.",
        "https://host/users/ann/model s3://bucket/home/ann/.cache/m",
        "#token: 1600, token=42, 'token': 'the', Bearer authentication, the password is wrong",
    ],
)
def test_other_text_stays(text):
    assert shareable_text(text) == redaction.cleaned(text) == text


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("see me:MARK/MARK@host/a", "see ***@host/a"),
        ("https://host:8443/model@main/a", "https://***@main/a"),
        ("token=hf_MARK {'token': 'hf_MARK'}", "token=*** {'token': '***'}"),
        ("Authorization: Bearer MARK", "Authorization: Bearer ***"),
        ("X-Api-Key: 1MARKMARK signature=0a1bMARK", "X-Api-Key: *** signature=***"),
        ("['-hft', 'hf_MARK'] --api-key sk-MARK", "['-hft', '***'] --api-key ***"),
    ],
)
def test_what_is_taken_out_leaves_a_sign(text, shown):
    assert plain_text(text) == plain_text(shown) == shown


def test_a_variable_named_key_is_a_secret_only_if_it_looks_like_one(monkeypatch, request):
    monkeypatch.setenv("CACHE_KEY", "localhost")
    monkeypatch.setenv("SERVICE_KEY", "a81MARK0c3")
    redaction._given_secrets.cache_clear()
    request.addfinalizer(redaction._given_secrets.cache_clear)
    assert redaction.cleaned("localhost refused a81MARK0c3") == "localhost refused ***"


@pytest.mark.process
def test_a_path_in_a_message_still_works_in_a_shell(tmp_path, monkeypatch):
    home = tmp_path / "MARK"
    (home / "my runs").mkdir(parents=True)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.delenv("SUDO_USER", raising=False)
    monkeypatch.chdir(home)
    for name in ("a.log", "my runs/b.log", "12:30@a100.log"):
        (home / name).write_text("x")
    command = redaction.cleaned(f"cat {home}/a.log '{home}/my runs/b.log' 12:30@a100.log")
    assert "MARK" not in command
    assert subprocess.check_output(command, shell=True, text=True) == "xxx"
    words = f"""--a={home}/a "{home}/b c" '--d={home}/e f' '-g={home}/$h' /i:{home}/j {home}"""
    assert "MARK" not in redaction.cleaned(words)
    words += f" {home}@corp.example/k"
    printed = subprocess.check_output(f"printf '%s\\n' {redaction.cleaned(words)}", shell=True)
    assert printed.decode().splitlines() == shlex.split(words)
    monkeypatch.setenv("SUDO_USER", "daemon")  # ~ is theirs, but root's after `sudo -i`
    both = f"saved {home}/a.log and {Path('~daemon').expanduser()}/a.log"
    assert redaction.cleaned(both) == both


@pytest.mark.process
def test_warnings_logging_and_tracebacks_are_cleaned_too():
    script = """if True:
        import logging, os, warnings
        from specprof import cli
        def fail(**_):
            warnings.warn("through " + os.environ["HTTPS_PROXY"])
            logging.error("the proxy refused %s", "MARK pass")
            raise ValueError("illegal header Bearer " + os.environ["HF_TOKEN"])
        cli.verbs = fail
        cli.main()"""
    environment = {"HTTPS_PROXY": "http://me:MARK pass@proxy:3128", "HF_TOKEN": "hf_MARKMARK"}
    said = subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, text=True
    ).stderr
    assert "MARK" not in said.replace('"MARK pass")', "")
    for phrase in ("through http://***@proxy:3128", "refused ***", "Bearer ***"):
        assert phrase in said
