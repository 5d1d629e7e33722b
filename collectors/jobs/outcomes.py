"""How a user's command ended, or why it never started."""

from __future__ import annotations

import shlex
import signal

from specprof.collectors.discovery.shown_command import shown_words
from specprof.errors import SpecprofError


def ending_of(returncode: int | None) -> str:
    if returncode is not None and returncode < 0:
        return f"was killed by signal {-returncode} ({signal.strsignal(-returncode)})"
    return f"exited with status {returncode}"


def cannot_start(program: str, error: OSError) -> SpecprofError:
    # A whole command in quotes, or a variable, may hold a key.
    is_one_word = " " not in program and "=" not in program
    shown = shlex.quote(program if is_one_word else shown_words(program.split()))
    if isinstance(error, FileNotFoundError):
        fix = "Give its full path, or activate its environment."
        if not is_one_word:
            fix = "Give its words unquoted, and put `env` before any NAME=VALUE."
        return SpecprofError(f"command not found: {shown}. {fix}")
    return SpecprofError(
        f"cannot run {shown}: {error.strerror}. "
        "A script needs its interpreter in front, such as `python`."
    )
