"""What the rigs share: the steps of an install, and requests on loopback."""

from __future__ import annotations

import hashlib
import json
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import urllib.error
import urllib.request
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

KIT = Path(__file__).resolve().parent
CACHE = Path(os.environ.get("SPECPROF_RIGS") or "~/.cache/specprof-rigs")
CACHE = CACHE.expanduser().resolve()
HOST = "127.0.0.1"
TORCH = "torch==2.13.0"
OLDEST_PYTHON = (3, 11)
TINY_LAYERS = 2
SLOTS = 4  # requests that a server decodes at once

PASSAGE = (
    "The keeper climbed the stairs at dusk, lit the lamp, and wrote the weather in "
    "his book. At dawn he put out the lamp, cleaned the glass, and went down to sleep."
)
PROMPTS = {
    "copy": f"{PASSAGE}\n{PASSAGE}\nThe keeper climbed",
    "open": "In 1905 a patent clerk in Bern published",
}


class RigError(Exception):
    """A failure that one sentence explains."""


@dataclass(frozen=True)
class Counts:
    tokens: int
    drafted: int
    accepted: int


@dataclass(frozen=True)
class Reply:
    text: str
    counts: Counts


@dataclass(frozen=True)
class Step:
    """Part of an install. It runs again when its folder is gone or an input changes."""

    name: str
    folder: Path
    inputs: Sequence[Path | str]
    action: Callable[[], None]

    @property
    def stamp(self) -> Path:
        return self.folder / f".{self.name}.stamp"

    def digest(self) -> str:
        parts = [p.read_text() if isinstance(p, Path) else p for p in self.inputs]
        return hashlib.sha256("\0".join(parts).encode()).hexdigest()

    def done(self) -> bool:
        return self.stamp.exists() and self.stamp.read_text() == self.digest()


def put_in_cache(made: Path, folder: Path) -> None:
    """Tests that run side by side may each have made it. The first one's stays."""
    try:
        made.rename(folder)
    except OSError:
        if not folder.exists():
            raise


def say(message: str) -> None:
    print(f"rig: {message}", file=sys.stderr, flush=True)


def run(*command: Path | str, **env: str) -> None:
    subprocess.run(command, env=os.environ | env, stdout=sys.stderr, check=True)


def require(program: str, purpose: str) -> None:
    if shutil.which(program) is None:
        raise RigError(f"{program} is needed {purpose}, and it is not on PATH.")


def request(port: int, path: str, body: object = None, timeout: float = 600) -> str:
    data = None if body is None else json.dumps(body).encode()
    headers = {"Content-Type": "application/json"}
    message = urllib.request.Request(f"http://{HOST}:{port}{path}", data, headers)
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(message, timeout=timeout) as reply:
        return str(reply.read().decode())


def post(port: int, path: str, **body: object) -> Any:
    return json.loads(request(port, path, body))


def options(**values: object) -> list[str]:
    """options(max_len=8, eager=True) == ["--max-len", "8", "--eager"]"""
    words = []
    for name, value in values.items():
        words.append("--" + name.replace("_", "-"))
        if value is not True:
            words.append(str(value))
    return words


class Installable(ABC):
    name: ClassVar[str]
    versions: ClassVar[tuple[str, ...]]  # the first is the default

    def __init__(self, version: str | None) -> None:
        self.version = version or self.versions[0]
        if self.version not in self.versions:
            raise RigError(f"{self.name} versions: {', '.join(self.versions)}.")
        self.kit = KIT / f"{self.name}_kit"
        self.home = CACHE / self.name / self.version
        self.venv = self.home / "venv"
        self.python = self.venv / "bin/python"

    @abstractmethod
    def check_host(self) -> None: ...

    @abstractmethod
    def steps(self) -> list[Step]: ...

    def create_venv(self) -> None:
        run(sys.executable, "-m", "venv", "--clear", self.venv)

    def pip_install(self, *args: Path | str) -> None:
        # The first start compiles only the modules that it imports, which is cheaper.
        run(self.python, "-m", "pip", "install", "--quiet", "--no-compile", *args)


class Engine(Installable):
    methods: ClassVar[tuple[str, ...]]
    layers: ClassVar[int]  # of the target

    def __init__(self, version: str | None) -> None:
        super().__init__(version)
        self.models = CACHE / self.name / "models"
        self.tiny_models = CACHE / self.name / "tiny-models"

    @abstractmethod
    def command(self, method: str, tp: int, k: int, port: int) -> list[str]: ...

    @abstractmethod
    def generate(self, port: int, prompt: str, tokens: int) -> Reply: ...

    def environment(self, tp: int) -> dict[str, str]:
        return {}

    def measure(self, port: int, send: Callable[[], Counts]) -> Counts:
        return send()

    def models_step(self, *args: str) -> Step:
        script = self.kit / "models.py"

        def build() -> None:
            shutil.rmtree(self.models, ignore_errors=True)
            self.models.mkdir()
            with tempfile.TemporaryDirectory(dir=self.home) as downloads:
                hub = {"HF_HUB_CACHE": downloads, "HF_HUB_DISABLE_TELEMETRY": "1"}
                run(self.python, script, self.models, *args, **hub)

        return Step("models", self.models, [script, *args], build)


class TorchEngine(Engine):
    tiny_methods: ClassVar[tuple[str, ...]]  # whose heads need a target from tiny_models.py

    def check_host(self) -> None:
        if platform.machine() != "x86_64":
            raise RigError(f"the {self.name} rig runs only on x86-64 hosts.")
        if sys.version_info < OLDEST_PYTHON:
            raise RigError(f"the {self.name} rig needs Python 3.11 or newer.")
        require("g++", f"to compile {self.name}'s C++ parts")

    @property
    def lock(self) -> Path:
        return self.kit / "requirements.txt"

    def tiny_models_step(self, eagle_class: str) -> Step:
        script = KIT / "tiny_models.py"

        def build() -> None:
            shutil.rmtree(self.tiny_models, ignore_errors=True)
            self.tiny_models.mkdir()
            run(self.python, script, self.tiny_models, self.models / "target", eagle_class)

        return Step("tiny-models", self.tiny_models, [script, eagle_class], build)

    def target(self, method: str) -> Path:
        method = method.partition("-")[0]
        if method not in self.tiny_methods:
            return self.models / "target"
        return self.tiny_models / ("mtp" if method == "mtp" else "llama")

    def layers_of(self, method: str) -> int:
        return self.layers if self.target(method).parent == self.models else TINY_LAYERS

    def packages_step(self) -> Step:
        lock = self.lock

        def install() -> None:
            self.create_venv()
            # The engines' own dependency lists would bring in the whole GPU stack.
            self.pip_install("--no-deps", "-r", lock, f"{self.name}=={self.version}")
            self.pip_install("--no-warn-conflicts", TORCH)

        return Step("packages", self.venv, [lock, TORCH], install)
