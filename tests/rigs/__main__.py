"""Install, start and load real vLLM, SGLang and llama.cpp servers on a CPU, or simulate CUDA."""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import asdict

from tests.rigs import control
from tests.rigs.base import (
    PROMPTS,
    Engine,
    Installable,
    RigError,
)
from tests.rigs.control import ENGINES
from tests.rigs.cuda import Cuda

RIGS: dict[str, Callable[[str | None], Installable]] = {**ENGINES, "cuda": Cuda}


def install(engine: Installable, args: argparse.Namespace) -> None:
    control.install(engine)


def execute(rig: Cuda, args: argparse.Namespace) -> None:
    control.install_what_is_missing(rig)
    rig.execute(args.extra)


def serve(engine: Engine, args: argparse.Namespace) -> None:
    control.serve(engine, args.method, args.tp, args.k, args.port, args.extra)


def wait(engine: Engine, args: argparse.Namespace) -> None:
    control.wait(engine, args.port, args.timeout, args.pid)


def load(engine: Engine, args: argparse.Namespace) -> None:
    prompts = [PROMPTS[args.prompt]] * (args.requests or args.concurrency)
    start = time.monotonic()
    _, counts = control.load(engine, args.port, prompts, args.tokens, args.concurrency)
    print(json.dumps({"seconds": round(time.monotonic() - start, 3), **asdict(counts)}))


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def parse(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m tests.rigs", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)

    def add(action: Callable[..., None], summary: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(action.__name__, help=summary, description=summary)
        sub.set_defaults(action=action, version=None)
        sub.add_argument("engine", choices=RIGS if action is install else ENGINES)
        if action in (install, serve):
            sub.add_argument("--version", help="sglang: also 0.5.23; vllm: also 0.35.0")
        if action is not install:
            sub.add_argument("--port", type=positive, required=True)
        return sub

    add(install, "install an engine and its models into $SPECPROF_RIGS")

    summary = "become a Python on the simulated CUDA runtime; its arguments follow --"
    sub = commands.add_parser("exec", help=summary, description=summary)
    sub.set_defaults(action=execute, version=None)
    sub.add_argument("engine", choices=["cuda"])

    sub = add(serve, "become the server; flags after -- go to the engine")
    sub.add_argument(
        "--method", required=True, help="none, ngram, draft and more; a wrong one lists them"
    )
    sub.add_argument("--tp", type=positive, default=1, help="tensor-parallel ranks (1)")
    sub.add_argument("--k", type=positive, default=4, help="draft tokens per step (4)")

    sub = add(wait, "wait until the server is healthy")
    sub.add_argument("--timeout", type=positive, default=600, help="seconds (600)")
    sub.add_argument("--pid", type=positive, help="fail at once if this process ends")

    sub = add(load, "send greedy requests and print the engine's totals for them")
    sub.add_argument("--requests", type=positive, help="default: --concurrency")
    sub.add_argument("--tokens", type=positive, default=32, help="per request (32)")
    sub.add_argument("--concurrency", type=positive, default=1)
    sub.add_argument("--prompt", choices=PROMPTS, default="copy")

    split = argv.index("--") if "--" in argv else len(argv)
    args = parser.parse_args(argv[:split])
    args.extra = argv[split + 1 :]
    if args.extra and args.action not in (serve, execute):
        parser.error("only serve and exec take arguments after --")
    return args


def main() -> None:
    args = parse(sys.argv[1:])
    try:
        args.action(RIGS[args.engine](args.version), args)
    except (RigError, subprocess.CalledProcessError) as error:
        sys.exit(f"rig: {error}")


if __name__ == "__main__":
    main()
