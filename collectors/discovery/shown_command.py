"""As much of a command line as tells servers apart. Any word not listed here may be a key."""

from __future__ import annotations

import re
from collections.abc import Sequence

import psutil

from specprof.collectors.engines.registry import PYTHON_ENGINES
from specprof.collectors.processes import proc_file
from specprof.redaction import model_name, plain_text

LONGEST_COMMAND = 120
LEFT_OUT = "..."
# Each is followed by a name, a model or a number. -m is also Python's, for a module.
SHOWN_OPTION = re.compile(
    r"-(m|md|hf|mu|tp|pp|dp)|--(host|port|alias|served-model-name|hf-repo|config"
    r"|model(-path|-name|-url|-draft)?|draft-model|spec-type|speculative-algorithm"
    r"|(tp|pp|dp)(-size)?|(tensor|pipeline|data)-parallel-size|nproc-per-node|node-rank)"
)
COMMANDS = ["torchrun", "serve", *(c for e in PYTHON_ENGINES.values() for c in e.commands)]
BEFORE_MODEL = [command for command in COMMANDS if command.endswith("serve")]
NAME = re.compile(r"[\w.:/+-]+")
PROGRAM = re.compile(r"[\w.+-]+(::[\w.]+|:)?")  # or a title, such as VLLM::Worker_TP0
SCRIPT = re.compile("|".join([r"[\w.-]+\.(py|sh)", *map(re.escape, COMMANDS)]))


def shown_command(process: psutil.Process) -> str:
    """The only form in which a process's command line or title may be printed."""
    words = proc_file(process, "cmdline").rstrip("\0").split("\0")
    return shown_words(words if len(words) > 1 else words[0].split())  # a title is one word


def shown_words(words: Sequence[str]) -> str:
    shown: list[str] = []
    for before, word in zip([None, *words], words, strict=False):
        if (part := _shown_word(before, word)) != LEFT_OUT or shown[-1:] != [LEFT_OUT]:
            shown.append(part)
    return plain_text(" ".join(shown))[:LONGEST_COMMAND]


def _shown_word(before: str | None, word: str) -> str:
    if before is None:
        program = PROGRAM.fullmatch(word.rpartition("/")[2])
        return program[0] if program and not re.search("=|:/", word) else LEFT_OUT
    if word.startswith("-"):
        option, equals, value = word.partition("=")
        return f"{option}{equals}{value and _shown_value(value)}" if _is_shown(option) else LEFT_OUT
    if _is_shown(before) or before.rpartition("/")[2] in BEFORE_MODEL:
        return _shown_value(word)
    script = SCRIPT.fullmatch(word.rpartition("/")[2])
    return script[0] if script and "=" not in word else LEFT_OUT


def _shown_value(value: str) -> str:
    """Not JSON or assignments, which can hold anything."""
    name = model_name(value)
    return name if NAME.fullmatch(name) and not re.match(r"[{\[]|[\w.-]+=", value) else LEFT_OUT


def _is_shown(option: str) -> bool:
    return bool(SHOWN_OPTION.fullmatch(option.replace("_", "-")))
