"""Installing, starting and loading a rig."""

from __future__ import annotations

import fcntl
import http.client
import os
import sys
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.rigs.base import (
    HOST,
    Counts,
    Engine,
    Installable,
    Reply,
    RigError,
    request,
    say,
)
from tests.rigs.llamacpp import LlamaCpp
from tests.rigs.sglang import Sglang
from tests.rigs.vllm import Vllm

NO_METRICS = "--no-metrics"  # among a server's own flags: take back the rig's
ENGINES: dict[str, Callable[[str | None], Engine]] = {
    "vllm": Vllm,
    "sglang": Sglang,
    "llamacpp": LlamaCpp,
}


def install(engine: Installable) -> None:
    install_what_is_missing(engine)
    say(f"{engine.name} {engine.version} is installed in {engine.home}")


def install_what_is_missing(engine: Installable) -> None:
    if not all(step.done() for step in engine.steps()):
        if sys.platform != "linux":
            raise RigError("the rigs run only on Linux.")
        engine.check_host()
        engine.home.mkdir(parents=True, exist_ok=True)
        with (engine.home.parent / ".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            for step in engine.steps():
                if not step.done():
                    say(f"{engine.name} {engine.version}: installing {step.name}")
                    step.stamp.unlink(missing_ok=True)
                    step.action()
                    step.stamp.write_text(step.digest())


def serve(engine: Engine, method: str, tp: int, k: int, port: int, extra: Sequence[str]) -> None:
    """Become the server."""
    if method not in engine.methods:
        raise RigError(f"{engine.name} methods: {', '.join(engine.methods)}.")
    command = engine.command(method, tp, k, port) + list(extra)
    if NO_METRICS in extra:
        command = [w for w in command if w not in (NO_METRICS, "--metrics", "--enable-metrics")]
    if not all(step.done() for step in engine.steps()):
        raise RigError(
            f"run `python -m tests.rigs install {engine.name} --version {engine.version}` first."
        )
    home = engine.home / "home"  # takes the engine's own caches
    home.mkdir(exist_ok=True)
    env = os.environ | engine.environment(tp)
    env |= {
        "HOME": str(home),
        "PATH": os.pathsep.join([str(engine.venv / "bin"), *os.get_exec_path()]),
        "GLOO_SOCKET_IFNAME": "lo",
        "HF_HUB_OFFLINE": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "DO_NOT_TRACK": "1",
        "no_proxy": HOST,
        "OMP_NUM_THREADS": "1",
        "MKL_NUM_THREADS": "1",
    }
    # Without cached bytecode every process of every start recompiles the engine.
    env.pop("PYTHONDONTWRITEBYTECODE", None)
    os.execve(command[0], command, env)


def alive(pid: int) -> bool:
    try:
        stat = Path(f"/proc/{pid}/stat").read_text()
    except OSError:
        return False
    return stat.rpartition(")")[2].split()[0] != "Z"


def wait(engine: Engine, port: int, timeout: float = 600, pid: int | None = None) -> None:
    deadline = time.monotonic() + timeout
    while (left := deadline - time.monotonic()) > 0:
        if pid and not alive(pid):
            raise RigError(f"{engine.name} (pid {pid}) ended before it was healthy.")
        try:
            request(port, "/health", timeout=min(left, 30))
        except (OSError, http.client.HTTPException):
            time.sleep(0.5)
        else:
            return
    raise RigError(f"{engine.name} was not healthy on port {port} in {timeout} s.")


def load(
    engine: Engine, port: int, prompts: Sequence[str], tokens: int = 32, concurrency: int = 1
) -> tuple[list[str], Counts]:
    """Send greedy requests. Returns their texts, and the engine's own totals for them."""
    replies: list[Reply] = []

    def send() -> Counts:
        with ThreadPoolExecutor(concurrency) as pool:
            replies.extend(pool.map(lambda prompt: engine.generate(port, prompt, tokens), prompts))
        return Counts(
            sum(reply.counts.tokens for reply in replies),
            sum(reply.counts.drafted for reply in replies),
            sum(reply.counts.accepted for reply in replies),
        )

    try:
        counts = engine.measure(port, send)
    except urllib.error.HTTPError as error:
        detail = error.read().decode(errors="replace")[:300]
        raise RigError(f"{engine.name} answered {error.code}: {detail}") from error
    except (OSError, http.client.HTTPException) as error:
        raise RigError(f"no answer on port {port}: {error}") from error
    return [reply.text for reply in replies], counts
