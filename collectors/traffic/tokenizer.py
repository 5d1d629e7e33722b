"""A tokenizer by name, folder or file. Only data files are read: no code of the model's is run."""

from __future__ import annotations

import json
import re
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tokenizers

from specprof.collectors.engines.engine import Hint
from specprof.collectors.engines.registry import hint
from specprof.collectors.model_configs import HUB_NAME
from specprof.collectors.user_files import open_user_file
from specprof.errors import SpecprofError

CONVERT = (
    "specprof reads no tiktoken or SentencePiece files. Replay token ids instead "
    f"({hint(Hint.TOKEN_IDS)}), or make a tokenizer.json with transformers: "
    "AutoTokenizer.from_pretrained(MODEL).save_pretrained(FOLDER)."
)
LARGEST_FILE_BYTES = 2**28  # a model's weights, given by mistake, must not fill the memory
SURROGATE = re.compile("[\ud800-\udfff]")
FileFinder = Callable[[str], Path | None]


@dataclass(frozen=True)
class Tokenizer:
    encoder: Any  # a tokenizers.Tokenizer before release 1.0, and a CompiledTokenizer since
    encode_batch: Callable[..., list[Any]]  # its quickest method
    chat_templates: dict[str, str]  # by name: "default", and perhaps "tool_use"
    special_tokens: dict[str, str]  # such as "eos_token"

    @property
    def end_token_id(self) -> int:
        """Where the files name none, an id that no text has."""
        known = self.encoder.token_to_id(self.special_tokens.get("eos_token", ""))
        return int(self.encoder.get_vocab_size() if known is None else known)

    def encode(self, texts: list[str], add_special_tokens: bool) -> list[list[int]]:
        # JSON can spell half of an emoji, which is what a completion cut at its limit may end in.
        whole = [SURROGATE.sub("\ufffd", text) for text in texts]
        try:
            encodings = self.encode_batch(whole, add_special_tokens=add_special_tokens)
        except KeyboardInterrupt:
            raise
        except BaseException:  # the library's panics are no Exception
            raise SpecprofError(
                "the tokenizer cannot encode this traffic. Give --tokenizer the server's own."
            ) from None
        return [each.ids for each in encodings]


def load_tokenizer(name: str) -> Tokenizer:
    path = Path(name).expanduser()
    if path.is_file():
        find, main = _in_folder(path.parent), path
    elif path.is_dir() or HUB_NAME.fullmatch(name):
        find = _in_folder(path) if path.is_dir() else _on_hub(name)
        if (found := find("tokenizer.json")) is None:
            raise SpecprofError(f"{name} has no tokenizer.json. {CONVERT}")
        main = found
    else:
        raise SpecprofError(
            f"there is no {name}. Give --tokenizer a model's name, its folder or a tokenizer.json."
        )
    encoder, encode_batch = _encoder(main)
    settings = _settings(find("tokenizer_config.json"))
    templates = _chat_templates(find, settings)
    return Tokenizer(encoder, encode_batch, templates, _special_tokens(settings))


def _encoder(path: Path) -> tuple[Any, Callable[..., list[Any]]]:
    """A new install has tokenizers 1, and one beside transformers an earlier release."""
    description = _json_object(path)
    if description is None or "model" not in description:
        raise SpecprofError(f"{path} is not a readable tokenizer.json. {CONVERT}")
    description |= {"truncation": None, "padding": None}  # some files carry their training's
    try:
        loaded: Any = tokenizers.Tokenizer.from_str(json.dumps(description))
        if tokenizers.__version__.startswith("0."):
            return loaded, loaded.encode_batch_fast
        compiled = loaded.compile()
        return compiled, compiled.encode_batch
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # the library's panics are no Exception
        # Each release refuses some files that the other reads.
        raise SpecprofError(
            f"tokenizers {tokenizers.__version__} cannot read {path} "
            f"({textwrap.shorten(str(error), 200)}). Copy it from the model again, install the "
            "server's release of tokenizers, or replay token ids."
        ) from None


def _in_folder(folder: Path) -> FileFinder:
    return lambda file: folder / file if (folder / file).is_file() else None


def _on_hub(name: str) -> FileFinder:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    def find(file: str) -> Path | None:
        try:
            return Path(hf_hub_download(name, file))
        except Exception as error:  # the hub's HTTP library, and so its errors, vary by version
            is_absent = isinstance(error, EntryNotFoundError)
            if is_absent and not (file == "tokenizer.json" and isinstance(error, OSError)):
                return None
            raise SpecprofError(
                f"{name} is no folder here, and its {file} could not be fetched from Hugging Face "
                f"({type(error).__name__}). Check the name, set HF_TOKEN for a gated model, or "
                "give --tokenizer the model's folder."
            ) from None

    return find


def _json_object(path: Path) -> dict[str, Any] | None:
    try:
        with open_user_file(path) as file:
            value = (
                json.loads(file.text("strict").read(LARGEST_FILE_BYTES)) if file.is_text else None
            )
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def _settings(path: Path | None) -> dict[str, Any]:
    if path is None:
        return {}
    if (settings := _json_object(path)) is None:
        raise SpecprofError(f"{path} is not a JSON object. Copy it from the model again.")
    return settings


def _chat_templates(find: FileFinder, settings: dict[str, Any]) -> dict[str, str]:
    if path := find("chat_template.jinja"):
        with open_user_file(path) as file:
            return {"default": "".join(file.blocks())}
    given = settings.get("chat_template") or _settings(find("chat_template.json")).get(
        "chat_template"
    )
    named = given if isinstance(given, list) else [{"name": "default", "template": given}]
    return {
        str(each.get("name")): each["template"]
        for each in named
        if isinstance(each, dict) and isinstance(each.get("template"), str)
    }


def _special_tokens(settings: dict[str, Any]) -> dict[str, str]:
    texts = {
        name: value.get("content") if isinstance(value, dict) else value
        for name, value in settings.items()
        if name.endswith("_token")
    }
    return {name: text for name, text in texts.items() if isinstance(text, str)}
