"""A tokenizer by name, folder or file. Only data files are read: no code of the model's is run."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tokenizers

from specprof.errors import SpecprofError

CONVERT = (
    "specprof reads no tiktoken or SentencePiece files. Replay token ids instead (vLLM gives them "
    'for "return_token_ids": true), or make a tokenizer.json with transformers: '
    "AutoTokenizer.from_pretrained(MODEL).save_pretrained(FOLDER)."
)
HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*(?<!\.json)")
SURROGATE = re.compile("[\ud800-\udfff]")
Finder = Callable[[str], Path | None]


@dataclass(frozen=True)
class Tokenizer:
    encoder: tokenizers.Tokenizer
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
            encodings = self.encoder.encode_batch_fast(whole, add_special_tokens=add_special_tokens)
        except Exception:  # the library has no narrower class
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
    try:
        encoder = tokenizers.Tokenizer.from_file(str(main))
    except Exception:  # the library has no narrower class
        raise SpecprofError(f"{main} is not a readable tokenizer.json. {CONVERT}") from None
    encoder.no_truncation()  # some files carry the settings of their training
    encoder.no_padding()
    settings = _settings(find("tokenizer_config.json"))
    return Tokenizer(encoder, _chat_templates(find, settings), _special_tokens(settings))


def _in_folder(folder: Path) -> Finder:
    return lambda file: folder / file if (folder / file).is_file() else None


def _on_hub(name: str) -> Finder:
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


def _settings(path: Path | None) -> dict[str, Any]:
    if path is None:
        return {}
    try:
        settings = json.loads(path.read_bytes())
    except (ValueError, RecursionError):
        settings = None
    if not isinstance(settings, dict):
        raise SpecprofError(f"{path} is not a JSON object. Copy it from the model again.")
    return settings


def _chat_templates(find: Finder, settings: dict[str, Any]) -> dict[str, str]:
    if path := find("chat_template.jinja"):
        return {"default": path.read_text(encoding="utf-8-sig", errors="replace")}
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
