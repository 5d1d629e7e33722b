"""Telling a llama-server from other processes. This runs on every process of the machine."""

from __future__ import annotations

import os
from contextlib import suppress

import psutil

from specprof.collectors.engines.llamacpp.options import model_name, parse_options
from specprof.collectors.processes import maps_all

NAME = "llama-server"
SERVER_LIBRARY = r"/libllama-server-impl\.so"
HOLDS_A_MODEL = r"/libllama\.so|\.gguf\b"
# The first is in llama-cli as well, and the second in other servers.
SERVER_STRINGS = (b"all slots are idle", b"/lora-adapters")
SEARCHED_BYTES = 64 * 2**20
ROUTER_FLAGS = {"--models-dir", "--models-preset", "--models-max"}


def is_server(process: psutil.Process) -> bool:
    """A router is none: its children hold the models, and each of them is a server."""
    try:
        program, *arguments = process.cmdline() or [""]
        is_named = NAME in (os.path.basename(program), process.name())
        return (is_named or _is_renamed(process, arguments)) and _has_model(process, arguments)
    except psutil.Error:
        return False


def _is_renamed(process: psutil.Process, arguments: list[str]) -> bool:
    if not maps_all(process, (HOLDS_A_MODEL,)):
        return False
    if maps_all(process, (SERVER_LIBRARY,)):
        return "cli" not in (*arguments[:1], process.name().removeprefix("llama-"))
    with suppress(OSError), open(f"/proc/{process.pid}/exe", "rb") as file:
        content = file.read(SEARCHED_BYTES)
        return all(text in content for text in SERVER_STRINGS)
    return False


def _has_model(process: psutil.Process, arguments: list[str]) -> bool:
    if model_name(parse_options(arguments, {})) is not None:
        return True
    try:
        return model_name(parse_options([], process.environ())) is not None
    except psutil.AccessDenied:  # attaching will say what it takes
        return not ROUTER_FLAGS & set(arguments)
