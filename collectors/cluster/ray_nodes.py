"""Ray as the way to the nodes: it ships specprof there, and runs each collector as an actor."""

from __future__ import annotations

import importlib
import logging
import os
import shutil
import socket
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from specprof.collectors.cluster.node import SpecprofNode
from specprof.collectors.cluster.remote import NodeLost
from specprof.errors import SpecprofError
from specprof.redaction import plain_text

CONNECT_TIMEOUT_S = 5.0
# What a collector imports besides Ray and its psutil. All of it is plain Python.
SHIPPED = ("specprof", "specprof.collectors", "elftools", "pynvml")
ACTOR_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Ray would kill an injector along with its actor, and so crash the server that it is in.
    "RAY_kill_child_processes_on_worker_exit": "false",
}
ADDRESS_FORMS = (
    "Give --ray auto on a node of the cluster, the head's HOST:PORT, or ray://HOST:PORT."
)


class RayTransport:
    def __init__(self, ray: Any, actor: Any, address: str) -> None:
        self.address = address
        self._ray, self._actor = ray, actor

    def call(self, verb: str, request: str, timeout_s: float) -> object:
        errors = self._ray.exceptions
        try:
            return self._ray.get(self._actor.answer.remote(verb, request), timeout=timeout_s)
        except errors.GetTimeoutError:
            raise NodeLost(f"it did not answer for {timeout_s:.0f} s") from None
        except errors.ActorUnavailableError:
            raise NodeLost("its collector cannot be reached") from None
        except Exception as error:  # of Ray's, of gRPC's or of the collector's own
            has_died = isinstance(error, errors.ActorDiedError) and verb != "survey"
            cause = "died" if has_died else f"failed: {_last_line(error)}"
            raise NodeLost(f"its collector {cause}") from None

    def close(self) -> None:
        with suppress(Exception):  # an actor also ends with its driver
            self._ray.kill(self._actor)


@contextmanager
def collectors_on_nodes(address: str) -> Iterator[list[RayTransport]]:
    """One on each living node. They ask for no CPU or GPU, and none outlives this process."""
    _check(address)
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    try:
        ray = importlib.import_module("ray")
    except ImportError:
        raise SpecprofError(
            "--ray needs Ray, in the cluster's own version. In specprof's folder, run "
            "`pip install '.[ray]' ray==VERSION`."
        ) from None
    # Or Ray tells of a dead actor on standard output, in the report or over the dashboard.
    vars(importlib.import_module("ray._private.worker"))["_worker_logs_enabled"] = False
    hook = sys.excepthook
    with tempfile.TemporaryDirectory(prefix="specprof-") as folder:
        _stage(Path(folder))
        # Not as py_modules, with which Ray puts our working directory first on the nodes' path.
        environment = {"working_dir": folder, "env_vars": ACTOR_ENVIRONMENT}
        try:
            ray.init(
                address, runtime_env=environment, log_to_driver=False, logging_level=logging.ERROR
            )
        except Exception as error:
            raise SpecprofError(
                f"cannot join the Ray cluster at {address}: {_last_line(error)}. {ADDRESS_FORMS} "
                "Ray and Python must have the cluster's versions."
            ) from None
        finally:
            sys.excepthook = hook  # Ray's would send our errors to the cluster
        try:
            nodes = sorted((n for n in ray.nodes() if n["Alive"]), key=_address_of)
            yield [RayTransport(ray, _actor_on(ray, node), _address_of(node)) for node in nodes]
        finally:
            ray.shutdown()


def _address_of(node: dict[str, Any]) -> str:
    return str(node["NodeManagerAddress"])


def _actor_on(ray: Any, node: dict[str, Any]) -> Any:
    strategies = importlib.import_module("ray.util.scheduling_strategies")
    place = strategies.NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
    return ray.remote(num_cpus=0, max_restarts=0, scheduling_strategy=place)(SpecprofNode).remote()


def _check(address: str) -> None:
    """Ray would start a cluster of its own for "local", and retry a wrong port for minutes."""
    if address == "auto":
        return
    try:
        parts = urlsplit(address if "://" in address else f"ray://{address}")
        host, port = parts.hostname, parts.port
        is_plain = parts.scheme == "ray" and not (parts.path or parts.query or "@" in address)
    except ValueError:
        host, port, is_plain = None, None, False
    if not (host and port and is_plain):
        raise SpecprofError(f"{address!r} is not a Ray address. {ADDRESS_FORMS}")
    try:
        socket.create_connection((host, port), CONNECT_TIMEOUT_S).close()
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise SpecprofError(f"no Ray answers at {address}: {cause}. {ADDRESS_FORMS}") from None


def _stage(folder: Path) -> None:
    """Copies in the installed shape, which an editable install does not have."""

    def not_source(directory: str, names: list[str]) -> list[str]:
        paths = (Path(directory, name) for name in names)
        files = (path for path in paths if not (path / "__init__.py").exists())
        return [path.name for path in files if path.suffix not in (".py", ".so")]

    for name in SHIPPED:
        file = Path(str(importlib.import_module(name).__file__))
        if file.name == "__init__.py":
            target = folder.joinpath(*name.split("."))
            shutil.copytree(file.parent, target, ignore=not_source, dirs_exist_ok=True)
        else:
            shutil.copyfile(file, folder / file.name)


def _last_line(error: Exception) -> str:
    lines = str(error).strip().splitlines() or [type(error).__name__]
    text = " ".join(map(str.strip, lines)) if "mismatch" in lines[0] else lines[-1]
    return plain_text(text).rstrip(". ")
