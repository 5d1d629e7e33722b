"""What a file seems to be, for the message about one that was not read. No message quotes it."""

from __future__ import annotations

import csv
import re
from contextlib import suppress
from pathlib import PurePath
from typing import NamedTuple

SHOWN_CHARACTERS = 4096  # to the test for CSV
MOST_LEADING_LINES = 10


class Kind(NamedTuple):
    what: str  # it completes "FILE seems to be ..."
    advice: str = ""  # none where only the reader's own complaint helps

    def message(self, name: str, complaint: str = "") -> str:
        """`complaint` is the reader's: whole sentences, said where this kind has no advice."""
        if complaint.startswith(f"{name} "):
            complaint = f"It{complaint.removeprefix(name)}"
        return f"{name} seems to be {self.what}. {self.advice or complaint}".rstrip()


PASTE = "paste its text into a file, and name that"
GIVE_MODEL = "To tell specprof the model's shape, give its folder to --model."
UNPACK = "Unpack it first. specprof opens tar, zip, gzip, xz, zstd and bz2."

PICTURE = Kind("a picture", f"If it is a screenshot of a log or a table, {PASTE}.")
PDF = Kind("a PDF document", f"If it shows a log or a table, {PASTE}.")
OFFICE = Kind("an Office document", "Save it as plain text or CSV.")
WEB_PAGE = Kind("an HTML page", f"Download the raw file that it shows or links to, or {PASTE}.")
NSIGHT_SYSTEMS = Kind(
    "an Nsight Systems report",
    "Convert it with `nsys export --type sqlite FILE`, and give the result to `specprof report`.",
)
NSIGHT_COMPUTE = Kind(
    "an Nsight Compute report",
    "It measures single kernels, and not a server's steps. Profile with Nsight Systems or the "
    "torch profiler.",
)
PERFETTO = Kind(
    "a Perfetto trace in protobuf",
    "Name the JSON trace that it was made from, or convert it with Perfetto's `traceconv json`.",
)
PICKLE = Kind(
    "a Python pickle, such as a torch checkpoint or memory snapshot",
    "specprof never loads one, since that can run code.",
)
GGUF = Kind("a model's weights in GGUF", "specprof reads what a server printed or recorded.")
SAFETENSORS = Kind("a model's weights in safetensors", GIVE_MODEL)
NUMPY = Kind("an array of NumPy", "Save what it holds as JSON Lines or CSV.")
TABLE = Kind("a table in Parquet or Arrow", "Save it as JSON Lines or CSV.")
POWERSHELL_COPY = Kind(
    "an SQLite file that was turned into UTF-16 text, as PowerShell's `>` does",
    "Copy the original file.",
)
DATABASE = Kind("a recording or another SQLite database", "`specprof report` reads recordings.")
ARCHIVE = Kind("an archive", "Unpack it, and name one of its files.")
MODEL_CONFIG = Kind("a model's config.json", "Give it to --model, beside a log or a recording.")
TOKENIZER = Kind("a tokenizer's file", "Give its folder to `specprof replay --tokenizer`.")
LINK_TABLE = Kind("a table of all-reduce latencies", "Give it to --link, beside a SOURCE.")
TOPOLOGY = Kind("the output of `nvidia-smi topo -m`", "Give it to --link, beside a SOURCE.")
TRAFFIC = Kind("traffic, that is prompts and completions", "Give it to `specprof replay`.")
MT_BENCH = Kind(
    "MT-Bench's questions or answers",
    "To replay them, give both files: cat QUESTIONS ANSWERS | specprof replay -",
)
OWN_REPORT = Kind("specprof's own JSON output", "Name what it was made from.")
OWN_EXPORT = Kind(
    "a trace that `specprof export` wrote",
    "Open it at https://ui.perfetto.dev, or name the recording that it was made from.",
)
TRACE = Kind("a profiler's trace", "Give it to `specprof report`.")
NVIDIA_SMI = Kind(
    "the output of nvidia-smi",
    "It shows no steps and no latencies. `specprof attach` samples the GPUs itself, and --link "
    "takes the output of `nvidia-smi topo -m`.",
)
SOURCE_CODE = Kind("source code", "Name what the program printed or saved.")
NOTEBOOK = Kind("a Jupyter notebook", f"If a cell shows a log or a table, {PASTE}.")
LOG = Kind("a log")
SOME_JSON = Kind("JSON of something else")
SOME_CSV = Kind("CSV of something else")
SOME_BINARY = Kind("a binary file of an unknown kind")

# What `filetype` does not know, or would take for a plain zip file or for text.
ZIP_WITH = rb"PK\x03\x04.{26}"
SIGNATURES = {
    NSIGHT_SYSTEMS: rb"NVIDIA Tegra Profiler Report",
    NSIGHT_COMPUTE: rb"NVR\0",
    GGUF: rb"GGUF.\0\0\0",
    SAFETENSORS: rb'(?!\0{4}).{4}\0{4}\{\s*"',
    PICKLE: rb"\x80[\x02-\x05]|" + ZIP_WITH + rb"[^\0]{0,255}/data\.pkl",
    NUMPY: rb"\x93NUMPY|" + ZIP_WITH + rb"\w{1,64}\.npy",
    TABLE: rb"PAR1[\x00-\x1f]|ARROW1\0",
    PDF: rb"%PDF-",
    OFFICE: rb"\{\\rtf|\xd0\xcf\x11\xe0|"
    + ZIP_WITH
    + rb"(?:\[Content_Types]|_rels/|docProps/|xl/|word/|ppt/|mimetype)",
}
BY_SUFFIX = {
    NSIGHT_SYSTEMS: ".nsys-rep .qdrep .qdstrm",
    NSIGHT_COMPUTE: ".ncu-rep",
    PERFETTO: ".pftrace .perfetto-trace .perfetto",
    PICKLE: ".pkl .pickle",
    SOURCE_CODE: ".py .sh .c .cc .cpp .cu .h .go .rs .js .ts",
}
PERFETTO_START = rb"\n[\x80-\xff]{0,3}[\x01-\x7f][\x08-\xfa]"  # a packet, its length, and a field


def _key(*names: str) -> str:
    return rf'"(?:{"|".join(names)})"\s*:'


# The first kind whose patterns are all found is the one.
JSON_MARKS = {
    OWN_EXPORT: [r'"otherData"\s*:\s*\{', _key("not_measured"), _key("traceEvents")],
    TRACE: [_key("traceEvents", "deviceProperties", "ph")],
    LINK_TABLE: [r'"tool"\s*:\s*"specprof linkbench"'],
    OWN_REPORT: [r'"schema"\s*:\s*\d+\s*,', _key("verdict", "like_load", "tokens_per_step")],
    NOTEBOOK: [_key("cell_type")],
    MODEL_CONFIG: [_key("architectures", "model_type", "num_hidden_layers"), r"\A\s*\{"],
    TOKENIZER: [_key("added_tokens", "added_tokens_decoder", "tokenizer_class")],
    MT_BENCH: [_key("question_id"), _key("turns")],
    TRAFFIC: [
        _key("prompt", "messages", "conversations?", "instruction", "prompt_token_ids", "input_ids")
    ],
}
TEXT_MARKS = {
    PICTURE: [r"\A\s*(?:<\?xml[^>]*>\s*)?(?:<!DOCTYPE )?<?svg\b"],
    WEB_PAGE: [r"(?i)\A\s*(?:<!doctype html|<html|<head|<!-- saved from|From: <Saved by)"],
    SOURCE_CODE: [
        r"\A#!|(?m:^(?:import [\w.]+(?: as \w+)?$|from [\w.]+ import |def \w+\(|#include [<\"]))"
    ],
    LINK_TABLE: [r"\bbusbw\b|linkbench: all-reduce of"],
    TOPOLOGY: [r"\bGPU0\W{1,20}X\b|GPU0\b.{0,999}CPU Affinity|CPU Affinity.{0,999}GPU0"],
    NVIDIA_SMI: [r"NVIDIA-SMI \d|=NVSMI LOG=|\b(?:utilization\.gpu|memory\.used) \[|# gpu +pwr"],
}
LOG_LEVEL, TIME_OF_DAY = r"\b(?:INFO|WARNING|DEBUG|ERROR)\b", r"\d\d:\d\d:\d\d"


def binary_kind(start: bytes) -> Kind | None:
    return next((kind for kind, mark in SIGNATURES.items() if re.match(mark, start, re.S)), None)


def kind_of(name: str, start: bytes, text: str, is_text: bool) -> Kind | None:
    """By its `start`, which is also given as `text`. None for text like any other."""
    if text.startswith("SQLite format"):
        return DATABASE if start.startswith(b"SQ") else POWERSHELL_COPY
    suffix = PurePath(name).suffix.lower()
    by_suffix = next((kind for kind, ends in BY_SUFFIX.items() if suffix in ends.split()), None)
    if kind := binary_kind(start) or by_suffix:
        return kind
    if is_text:
        return _text_kind(text)
    return _common_kind(start) if text.strip() else None


def _common_kind(start: bytes) -> Kind:
    import filetype

    if not (known := filetype.guess(start)):
        return PERFETTO if re.match(PERFETTO_START, start) else SOME_BINARY
    family = known.mime.partition("/")[0]
    if family == "image":
        return PICTURE
    if family in ("audio", "video", "font"):
        return Kind(f"{'an' if family == 'audio' else 'a'} {family} file")
    if known.extension in ("elf", "exe", "wasm"):
        return Kind("a program")
    if known.extension in ("tar", "zip"):
        return ARCHIVE
    if known.extension in ("gz", "xz", "zst", "bz2"):
        return Kind("compressed twice", "Unpack it once.")
    if known.extension in ("7z", "rar", "lz", "lz4", "lzo", "Z", "cab"):
        return Kind(f"packed with {known.extension}", UNPACK)
    return Kind(f"a .{known.extension} file")


def _text_kind(text: str) -> Kind | None:
    is_json = re.match(r'[\s\[]*\{\s*["}]|\s*\[[\s\[]*(?:["\]]|-?[\d.]+\s*,)', text)
    for kind, marks in (JSON_MARKS if is_json else TEXT_MARKS).items():
        if all(re.search(mark, text) for mark in marks):
            return kind
    if re.search(LOG_LEVEL, text):
        return LOG
    if is_json:
        return SOME_JSON
    lines = text[:SHOWN_CHARACTERS].splitlines()[:MOST_LEADING_LINES]
    if (
        len(lines) > 1
        and not re.search(TIME_OF_DAY, lines[0])
        and _is_csv(lines[: max(len(lines) - 1, 2)])
    ):
        return SOME_CSV
    return LOG if re.search(TIME_OF_DAY, text) else None


def _is_csv(lines: list[str]) -> bool:
    with suppress(csv.Error):
        for delimiter in ",;\t":
            widths = {len(row) for row in csv.reader(lines, delimiter=delimiter)}
            if len(widths) == 1 and min(widths) > 1:
                return True
    return False
