"""A file that is not read is named for what it seems to be, and never quoted."""

import json
import pickle
import sqlite3
from contextlib import closing

import pytest

from specprof.errors import SpecprofError
from specprof.samples import sample_path
from tests.support.link_tables import nccl
from tests.support.logs import output_of, vllm_run
from tests.support.packing import PACKERS, zip_of
from tests.support.paths import CASES

NOISE = b"secret" + bytes(range(256))
PICTURE = b"\x89PNG\r\n\x1a\n" + NOISE
TRAFFIC = b'{"prompt": "secret", "completion": "secret"}\n'
UNREAD = {
    "a picture.*screenshot": PICTURE,
    "a picture": b"\xff\xd8\xff\xe0" + NOISE,
    "a picture. If": b'<?xml version="1.0"?>\n<svg>secret</svg>',
    "a PDF": b"%PDF-1.7\nsecret",
    "an Office document": zip_of({"[Content_Types].xml": b"secret", "word/document.xml": b""}),
    "an Office document. Save": zip_of({"docProps/app.xml": b"secret"}),
    "an HTML page.*raw file": b"\n\n<!DOCTYPE html>\n<title>secret</title>",
    "Nsight Systems.*nsys export --type sqlite": b"NVIDIA Tegra Profiler Report 2026@4 secret",
    "Nsight Compute": b"NVR\0" + NOISE,
    "Perfetto trace": b"\n\x9c\x01\x32" + NOISE,
    "a Python pickle": pickle.dumps({"secret": [1]}),
    "torch checkpoint": zip_of({"archive/data.pkl": b"secret"}),
    "GGUF": b"GGUF\3\0\0\0" + b"general.architecture secret" * 99,
    "safetensors.*--model": b'\x40\0\0\0\0\0\0\0{"secret": {"dtype": "F16"}}',
    "Parquet": b"PAR1\x15\x04" + NOISE,
    "packed with 7z. Unpack": b"7z\xbc\xaf\x27\x1c" + NOISE,
    "packed with rar. Unpack": b"Rar!\x1a\x07\x01\x00" + NOISE,
    "compressed twice": PACKERS["gz"](PACKERS["gz"](NOISE)),
    "config.json.*--model": b'{"architectures": ["secret"], "hidden_size": 64}',
    "nvidia-smi": b"+---+\n| NVIDIA-SMI 570.86   Driver Version: 570.86 |\n| secret |\n",
    "output of nvidia-smi": b"name, utilization.gpu [%]\nsecret, 3 %\n",
    "source code": b'"""secret"""\nimport torch\n',
    "source code. Name": b"#!/bin/sh\nsecret\n",
    "notebook": b'{"cells": [{"cell_type": "code", "source": ["secret"]}]}',
    "CSV of something else": b"name,age\nsecret,3\n",
    "binary file of an unknown kind": b"\1\2\3" + NOISE,
    "UTF-16 text, as PowerShell": "SQLite format 3\0secret".encode("utf-16"),
}
FOR_OTHER_COMMANDS = {
    "traffic.*specprof replay": TRAFFIC,
    "traffic, that is": b'[{"conversations": [{"from": "human", "value": "secret"}]}]',
    "MT-Bench": b'{"question_id": 1, "choices": [{"turns": ["secret"]}]}',
    "all-reduce latencies.*--link": nccl().encode(),
    "topo -m.*--link": b"\tGPU0\tGPU1\nGPU0\t X \tPHB\nGPU1\tPHB\t X \n",
    "JSON of something else": b'{"secret": 1}\n{"secret": 2}\n',
    "JSON of something else. It": b'["secret", 1]',
}
COMMANDS = {
    "report": ["report"],
    "replay": ["replay"],
    "link": ["report", "sample:interconnect", "--link"],
}


@pytest.fixture
def refusal(tmp_path):
    def refused(command, data, name="given"):
        (tmp_path / name).write_bytes(data)
        with pytest.raises(SpecprofError) as caught:
            output_of(*COMMANDS[command], tmp_path / name)
        assert "secret" not in str(caught.value)
        return caught

    return refused


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("phrase", UNREAD)
def test_what_no_command_reads(refusal, command, phrase):
    refusal(command, UNREAD[phrase]).match(f"given seems to be .*{phrase}")


@pytest.mark.parametrize("phrase", FOR_OTHER_COMMANDS)
def test_what_is_no_source(refusal, phrase):
    refusal("report", FOR_OTHER_COMMANDS[phrase]).match(f"given seems to be .*{phrase}")


@pytest.mark.parametrize("command", ["replay", "link"])
def test_a_source_is_neither_traffic_nor_a_link_table(refusal, command):
    refusal(command, sample_path("interconnect").read_bytes()).match("seems to be a recording")
    refusal(command, zip_of({"a.jsonl": TRAFFIC})).match("seems to be an archive")
    trace = (CASES / "inputs/trace_pcie_oneshot.json").read_bytes()
    refusal(command, trace).match("seems to be a profiler's trace")


def test_a_log_is_no_traffic_and_traffic_no_link_table(refusal):
    refusal("replay", vllm_run().encode()).match("seems to be a log. It is not traffic")
    refusal("link", TRAFFIC).match("seems to be traffic")


def test_the_name_and_the_inside_of_a_compressed_file_count_too(refusal):
    refusal("report", NOISE, "old.qdrep").match("nsys export")
    refusal("report", PACKERS["zst"](PICTURE)).match("a picture")


def test_another_database(refusal, tmp_path):
    with closing(sqlite3.connect(tmp_path / "other")) as database:
        database.execute("CREATE TABLE secret (x)")
    for pack in (bytes, PACKERS["gz"]):
        data = pack((tmp_path / "other").read_bytes())
        refusal("report", data).match("given is not .* some other SQLite database")


def test_specprofs_own_outputs(refusal, tmp_path):
    sample = "sample:interconnect"
    for words in (["report", sample], ["compare", sample, sample]):
        refusal("report", output_of(*words, "--json").encode()).match("specprof's own JSON")
    ids = json.dumps({"prompt": [1, 2], "completion": [1, 2]})
    refusal("report", output_of("replay", "-", "--json", piped=ids).encode()).match("own JSON")
    output_of("export", sample, "-o", tmp_path / "export.json")
    refusal("report", (tmp_path / "export.json").read_bytes()).match("`specprof export` wrote")


def test_a_log_with_statistics_is_read_whatever_else_it_looks_like():
    text = f"#!/bin/sh\nimport torch\n| NVIDIA-SMI 570.86 |\n{vllm_run()}"
    assert json.loads(output_of("report", "-", "--json", piped=text))["accept_length"] == 2.5
