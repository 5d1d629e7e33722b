"""A model's shape, from its config.json. Nothing else of a model is read, and none of it is run."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from specprof.collectors.user_files import UserFile
from specprof.errors import SpecprofError
from specprof.model.shape import USUAL_ACTIVATION_BYTES, ModelShape, dimension, dtype_bytes

CONFIG = "config.json"
MOST_BYTES = 8 * 2**20  # a quantised model may list settings for each of its weights
LONGEST_NAME = 4096
HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*(?<!\.json)")
CACHE_FOLDER = re.compile(r"(?<=[\\/])models--[\w.-]+")
NETWORK_SHARE = re.compile(r"[\\/]{2}")  # which Windows would connect to
# Where a model that also sees or hears keeps its language model.
SECTIONS = ("thinker_config", "text_config", "llm_config", "language_config")
LAYERS = ("num_hidden_layers", "n_layer", "n_layers", "num_layers")
HIDDEN_SIZES = ("hidden_size", "n_embd", "n_embed", "d_model", "dim")
DTYPES = ("dtype", "torch_dtype")
BY_HAND = 'a file that holds {"num_hidden_layers": 61, "hidden_size": 7168} with its own numbers'
WHAT_TO_GIVE = f"Give --model the served model's name, its folder, its {CONFIG}, or {BY_HAND}."


def read_shape(name: str) -> ModelShape:
    """Of what the user gave as `--model`. A hub name that is not in the cache is downloaded."""
    path = Path(os.path.expanduser(name))
    if os.path.isdir(path) and name:
        path /= CONFIG
    elif HUB_NAME.fullmatch(name) and not os.path.lexists(path):
        path = next(_cached_configs(name), None) or _downloaded_config(name)
    try:
        with path.open("rb") as file:
            return _shape_in(file, str(path))
    except OSError as error:
        raise SpecprofError(f"cannot read {path}: {error.strerror}. {WHAT_TO_GIVE}") from None


def shape_settings(name: object) -> dict[str, int]:
    """The settings to add for a model that a server names, if its config is on this machine.

    The name is anybody's text, so this raises nothing, waits for nothing and uses no network. The
    config's dtype is left out, since a server chooses its own.
    """
    if not isinstance(name, str) or not 0 < len(name) <= LONGEST_NAME or NETWORK_SHARE.match(name):
        return {}
    with suppress(OSError, ValueError, SpecprofError):
        own = os.path.join(os.path.expanduser(name), CONFIG)
        if path := own if os.path.isfile(own) else next(_cached_configs(name), None):
            with open(path, "rb", opener=_without_waiting) as file:
                shape = _shape_in(file, CONFIG)
            return {"layers": shape.layers, "hidden_size": shape.hidden_size}
    return {}


def _without_waiting(path: str, flags: int) -> int:
    """A pipe may have taken the file's place since it was looked at."""
    return os.open(path, flags | getattr(os, "O_NONBLOCK", 0))


def _cached_configs(name: str) -> Iterator[Path]:
    """Of any revision. `name` may also be a path into another machine's cache, or a container's."""
    if in_cache := CACHE_FOLDER.search(name):
        folder = in_cache[0]
    elif HUB_NAME.fullmatch(name):
        folder = f"models--{name.replace('/', '--')}"
    else:
        return
    # The library's own lookup misses a pinned revision, and takes 0.2 s to import.
    from huggingface_hub.constants import HF_HUB_CACHE

    with suppress(OSError):
        found = filter(os.path.isfile, Path(HF_HUB_CACHE, folder).glob(f"snapshots/*/{CONFIG}"))
        yield from sorted(found, key=os.path.getmtime, reverse=True)


def _downloaded_config(name: str) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(name, CONFIG))
    except Exception as error:  # the hub's HTTP library, and so its errors, vary by version
        raise SpecprofError(
            f"{name} is no file or folder here, and its {CONFIG} could not be fetched from Hugging "
            f"Face ({type(error).__name__}). Check the name, set HF_TOKEN for a gated model, or "
            f"give --model the model's folder, its {CONFIG}, or {BY_HAND}."
        ) from None


def _shape_in(file: IO[bytes], name: str) -> ModelShape:
    sections = [_json_object(file, name)]
    for key in SECTIONS:
        if isinstance(inner := sections[0].get(key), dict):
            sections.insert(0, inner)
    for section in sections:
        layers, hidden_size = _count(section, LAYERS), _count(section, HIDDEN_SIZES)
        if layers and hidden_size:
            sizes = (dtype_bytes(each.get(key)) for each in sections for key in DTYPES)
            return ModelShape(
                layers, hidden_size, next(filter(None, sizes), USUAL_ACTIVATION_BYTES)
            )
    lacking = [keys[0] for keys in (LAYERS, HIDDEN_SIZES) if not _count(sections[0], keys)]
    raise SpecprofError(f"{name} gives no whole number as {' or '.join(lacking)}. {WHAT_TO_GIVE}")


def _count(section: dict[str, Any], keys: tuple[str, ...]) -> int:
    """Some tools write 61 as "61" or 61.0."""
    value = next((section[key] for key in keys if section.get(key) is not None), None)
    whole = re.fullmatch(r"([0-9]{1,9})(\.0+)?", str(value).strip())
    return dimension(int(whole[1])) if whole else 0


def _json_object(file: IO[bytes], name: str) -> dict[str, Any]:
    blocks = UserFile(file, name).blocks()
    text = next(blocks, None)
    while text is not None and (block := next(blocks, None)) is not None:
        text += block
        if len(text) > MOST_BYTES:
            raise SpecprofError(
                f"{name} holds over {MOST_BYTES // 2**20} MiB, which is too much for a {CONFIG}. "
                f"{WHAT_TO_GIVE}"
            )
    try:
        config, where = json.loads(text or ""), ""
    except json.JSONDecodeError as error:
        config, where = None, f" (see its line {error.lineno}, column {error.colno})"
    except (ValueError, RecursionError):
        config, where = None, ""
    if not isinstance(config, dict):
        raise SpecprofError(f"{name} is not a whole JSON object{where}. {WHAT_TO_GIVE}")
    return config
