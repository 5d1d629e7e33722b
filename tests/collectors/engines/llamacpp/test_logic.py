"""The parts of llama.cpp support that need no server: options, recognition and self-checks."""

import subprocess
import sys
from dataclasses import replace

import psutil
import pytest

from specprof.collectors.engines.llamacpp.options import (
    draft_depth,
    drafter_types,
    is_server,
    parse_options,
)
from specprof.collectors.engines.llamacpp.uprobes.counting import StepCounter
from specprof.collectors.engines.llamacpp.uprobes.examination import why_collectives_are_absent
from specprof.collectors.engines.llamacpp.uprobes.steps import SeenSlot, SeenStep
from specprof.records import ABSENT, ALL_PARTS, StepKind


def options_of(command_line, **environment):
    return parse_options(command_line.split(), environment)


def test_only_listed_options_are_kept_and_none_with_a_path_or_a_key():
    options = options_of(
        "-mu https://user:key@host/a/b.gguf?token=key --api-key key -md /home/me/d.gguf -c 512 "
        "--n_gpu_layers 9 -ts 3/1 --device /dev/secret --chat-template-file /etc/t --rpc host:1 -t",
        LLAMA_ARG_CTX_SIZE="8",
        LLAMA_ARG_N_PARALLEL="3",
        LLAMA_API_KEY="key",
    )
    assert options == {
        "model-url": "b.gguf",
        "spec-draft-model": "d.gguf",
        "ctx-size": "512",
        "gpu-layers": "9",
        "tensor-split": "3,1",
        "parallel": "3",
        "rpc": "on",
    }


@pytest.mark.parametrize(
    ("command_line", "types", "depth"),
    [
        ("--spec-type none --draft-max 4", [], None),
        ("-md d --draft-max 4", ["draft-simple"], 4),
        ("-md d --spec-type draft-eagle3", ["draft-eagle3"], None),
        ("--spec-default --spec-ngram-mod-n-max 9", ["ngram-mod"], 9),
        ("--spec-type ngram-mod,ngram-cache --spec-ngram-mod-n-max 4", None, None),
        ("--spec-type ngram-simple --spec-ngram-simple-size-m 8 -md d --draft 3", None, 8),
    ],
)
def test_drafters_and_their_depth(command_line, types, depth):
    options = options_of(command_line)
    assert types is None or drafter_types(options) == types
    assert draft_depth(options) == depth


@pytest.mark.parametrize(
    ("command_line", "is_absent"),
    [
        ("-sm tensor", True),
        ("--rpc host:50052", True),
        ("-sm tensor -dev CUDA0,CUDA1", True),
        ("-sm tensor -dev CUDA0", False),
        ("-sm layer -dev CUDA0,CUDA1", False),
    ],
)
def test_collectives_are_absent_where_tensors_are_split(command_line, is_absent):
    assert (why_collectives_are_absent(options_of(command_line)) is not None) == is_absent


@pytest.mark.process
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    ("words", "environment", "is_one"),
    [
        (["/opt/my tools/llama-server", "-m", "m.gguf"], {}, True),
        (["llama-server"], {"LLAMA_ARG_HF_REPO": "a/b"}, True),
        (["llama-server", "--gpt-oss-20b-default"], {}, True),
        (["llama-server", "--models-dir", "models"], {}, False),
        (["sudo", "/bin/llama-server", "-m", "m.gguf"], {}, False),
    ],
)
def test_recognition(words, environment, is_one):
    program, *arguments = words
    command = [program, "-c", "echo; read line", *arguments]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, executable="/bin/sh", env=environment, **pipes) as process:
        process.stdout.readline()
        assert is_server(psutil.Process(process.pid)) == is_one


# A draft of 3 with 1 accepted, a plain decode, and the end of a prompt of 10 tokens.
DRAFTING = SeenSlot(1, 0, ends_prompt=False, samples=2, delivered=2, told_accepted=1)
PLAIN = SeenSlot(2, 4, ends_prompt=False, samples=1, delivered=1)
PROMPT = SeenSlot(3, 14, ends_prompt=True, samples=1, delivered=1)
MIXED = SeenStep(
    0, ABSENT, 10, has_decoded=True, tokens=15, outputs=6, slots=[PLAIN, PROMPT, DRAFTING]
)


def count(step):
    return StepCounter(ALL_PARTS).count(step)[0]


def test_a_batchs_rows_are_dealt_to_its_slots():
    counts = count(MIXED)
    assert (counts.kind, counts.batch) == (StepKind.MIXED, 3)
    assert counts.requests[:, 3:].tolist() == [[0, 0, 0, 1], [3, 3, 1, 2]]


@pytest.mark.parametrize(
    "changes",
    [
        {"is_whole": False},
        {"outputs": ABSENT},
        {"outputs": 15, "has_waiting_prompt": True},
        {"slots": [PLAIN, PROMPT]},
        {"slots": [PLAIN, PROMPT, replace(DRAFTING, told_accepted=3)]},
        {"slots": [PLAIN, PROMPT, replace(DRAFTING, delivered=3)]},
        {"slots": [replace(PLAIN, samples=2), PROMPT, DRAFTING]},
        {"slots": [replace(PLAIN, delivered=0), PROMPT, DRAFTING]},
    ],
)
def test_a_step_that_contradicts_itself_gives_no_counts(changes):
    with pytest.raises(ValueError, match=r"cannot be dealt|do not fit"):
        count(replace(MIXED, **changes))
