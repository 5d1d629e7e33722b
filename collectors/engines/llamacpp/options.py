"""Telling a llama-server from other processes, and reading its allow-listed options."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress

import psutil

from specprof.collectors.processes import maps_all
from specprof.redaction import last_part

NGRAM_OPTIONS = (
    *(f"mod-n-{end}" for end in ("min", "max", "match")),
    *(
        f"{kind}{end}"
        for kind in ("", "simple-", "map-k-", "map-k4v-")
        for end in ("size-n", "size-m", "min-hits")
    ),
)
# Each option's other spellings, in all builds. Capitals are a variable, after LLAMA_ARG_.
SPELLINGS = {
    "model": "-m MODEL",
    "hf-repo": "-hf -hfr HF_REPO",
    "model-url": "-mu MODEL_URL",
    "docker-repo": "-dr DOCKER_REPO",
    "spec-draft-model": "-md --model-draft MODEL_DRAFT SPEC_DRAFT_MODEL",
    "spec-draft-hf": "-hfd -hfrd --hf-repo-draft HFD_REPO SPEC_DRAFT_HF_REPO",
    "spec-type": "SPEC_TYPE",
    "spec-draft-n-max": "--draft --draft-n --draft-max DRAFT_MAX SPEC_DRAFT_N_MAX",
    "spec-draft-n-min": "--draft-min --draft-n-min DRAFT_MIN SPEC_DRAFT_N_MIN",
    "spec-draft-p-min": "--draft-p-min DRAFT_P_MIN SPEC_DRAFT_P_MIN",
    "spec-draft-device": "-devd --device-draft",
    "spec-draft-ngl": "-ngld --gpu-layers-draft --n-gpu-layers-draft N_GPU_LAYERS_DRAFT",
    **{f"spec-ngram-{name}": "" for name in NGRAM_OPTIONS},
    "ctx-size": "-c CTX_SIZE",
    "batch-size": "-b BATCH",
    "ubatch-size": "-ub UBATCH",
    "parallel": "-np N_PARALLEL",
    "threads": "-t THREADS",
    "flash-attn": "-fa FLASH_ATTN",
    "cache-type-k": "-ctk CACHE_TYPE_K",
    "cache-type-v": "-ctv CACHE_TYPE_V",
    "device": "-dev DEVICE",
    "gpu-layers": "-ngl --n-gpu-layers N_GPU_LAYERS",
    "split-mode": "-sm SPLIT_MODE",
    "tensor-split": "-ts TENSOR_SPLIT",
    "rpc": "RPC",
}
NAME_BY_SPELLING = {
    spelling if spelling.startswith("-") else f"LLAMA_ARG_{spelling}": name
    for name, others in SPELLINGS.items()
    for spelling in (f"--{name}", *others.split())
}
OLD_NAMES = {"draft": "draft-simple", "eagle3": "draft-eagle3"}  # of drafters
MAP_K, MAP_K4V = "ngram-map-k", "ngram-map-k4v"
TARGETS = ("model", "hf-repo", "model-url", "docker-repo")
DRAFT_MODELS = ("spec-draft-model", "spec-draft-hf")
PRESET = r"--(?!spec-default)[\w.-]+-(default|spec)"  # stands for a model and its settings
PLAIN_VALUE = r"[\w.,:+-]{1,120}"
PROGRAM = "llama-server"
SERVER_LIBRARY = r"/libllama-server-impl\.so"
HOLDS_A_MODEL = r"/libllama\.so|\.gguf\b"
# The first is in llama-cli as well, and the second in other servers.
SERVER_STRINGS = (b"all slots are idle", b"/lora-adapters")
SEARCHED_BYTES = 64 * 2**20
ROUTER_FLAGS = {"--models-dir", "--models-preset", "--models-max"}


def read_options(process: psutil.Process) -> dict[str, str]:
    """Raises psutil.Error if the process has gone."""
    environment: dict[str, str] = {}
    with suppress(psutil.AccessDenied):
        environment = process.environ()
    return parse_options(process.cmdline()[1:], environment)


def parse_options(arguments: Sequence[str], environment: Mapping[str, str]) -> dict[str, str]:
    """No value is a path or an address: a model keeps only the last part of its name."""
    options: dict[str, str] = {}
    for variable, value in environment.items():
        if variable in NAME_BY_SPELLING and variable.startswith("LLAMA_ARG_"):
            _keep(options, NAME_BY_SPELLING[variable], value)
    options_from_environment, options = options, {}
    for argument, value in zip(arguments, [*arguments[1:], ""], strict=False):
        flag = argument.replace("_", "-")
        if flag in NAME_BY_SPELLING:
            _keep(options, NAME_BY_SPELLING[flag], value)
        elif flag == "--spec-default":
            _keep(options, "spec-type", "ngram-mod")
        elif re.fullmatch(PRESET, flag):
            options["preset"] = flag.removeprefix("--")
    return options_from_environment | options


def _keep(options: dict[str, str], name: str, value: str) -> None:
    if name in (*TARGETS, *DRAFT_MODELS):
        options[name] = last_part(value)
    elif name == "rpc":
        options[name] = "on"
    elif name == "tensor-split" and re.fullmatch(r"[\d.,/]+", value):
        options[name] = value.replace("/", ",")
    elif re.fullmatch(PLAIN_VALUE, value):
        adds_up = name == "spec-type" and name in options
        options[name] = f"{options[name]},{value}" if adds_up else value


def model_name(options: Mapping[str, str]) -> str | None:
    return next((options[name] for name in (*TARGETS, "preset") if name in options), None)


def drafter_types(options: Mapping[str, str]) -> list[str]:
    """As `--spec-type` names them. Those that run a model start with `draft`."""
    named = options.get("spec-type", "").replace("_", "-").split(",")
    types = [name for name in dict.fromkeys(named) if name not in ("", "none")]
    has_model = options.keys() & DRAFT_MODELS or options.get("preset", "").endswith("-spec")
    if has_model and not any(name.startswith("draft") for name in types):
        types.append("draft-simple")
    return types


def draft_depth(options: Mapping[str, str]) -> int | None:
    """None unless every drafter's length is given: the defaults differ between builds."""
    depths = []
    for name in drafter_types(options):
        own = "spec-draft-n-max" if name.startswith("draft") else f"spec-{name}-size-m"
        value = options.get(own) or options.get(f"spec-{name}-n-max", "")
        if not value.isdecimal() or name == "ngram-map-k4v":  # which can ignore its own length
            return None
        depths.append(int(value))
    return max(depths, default=None)


def is_server(process: psutil.Process) -> bool:
    """A router is none: its children hold the models, and each of them is a server."""
    try:
        program, *arguments = process.cmdline() or [""]
        is_named = PROGRAM in (os.path.basename(program), process.name())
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
