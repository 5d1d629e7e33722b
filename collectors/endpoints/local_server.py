"""The process behind a URL, where it runs on this machine and may be looked at."""

from __future__ import annotations

import json
import re
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from specprof.collectors.endpoints.client import Address

LOOPBACK = {"localhost": ("127.0.0.1", "::1"), "127.0.0.1": ("127.0.0.1",), "[::1]": ("::1",)}
EVERYWHERE = ("0.0.0.0", "::")


@dataclass(frozen=True)
class LocalServer:
    pid: int
    user_id: int
    arguments: list[str]
    environment: dict[str, str]
    folder: str

    def path_here(self, path: str) -> Path:
        """Also where the server has files of its own, as in a container on the host's network."""
        there = Path(self.folder, path)
        root = Path(f"/proc/{self.pid}/root")
        return root / there.relative_to("/") if sys.platform == "linux" else there

    def has_loaded(self, library: str) -> bool:
        with suppress(OSError):
            return library in Path(f"/proc/{self.pid}/maps").read_text(errors="replace")
        return False

    def options(self) -> dict[str, Any]:
        """By their flags, with underscores. `--a.b 1` and `--a '{"b": 1}'` both give `a.b`."""
        found: dict[str, Any] = {}
        for word, following in zip(self.arguments, [*self.arguments[1:], "-"], strict=True):
            if not word.startswith("-"):
                continue
            flag, has_value, given = word.lstrip("-").partition("=")
            value: Any = given if has_value else True if following.startswith("-") else following
            with suppress(ValueError, TypeError, RecursionError):
                value = json.loads(value)
            flag = flag.replace("-", "_")
            if isinstance(value, dict):
                found |= {f"{flag}.{key}": inner for key, inner in value.items()}
            else:
                found[flag] = value
        return found


def local_server(address: Address, launch_command: str) -> LocalServer | None:
    """None also where a tunnel or a proxy listens on the port, or another user's process."""
    if address.host not in LOOPBACK or address.prefix or sys.platform == "win32":
        return None
    hosts = (*LOOPBACK[address.host], *EVERYWHERE)
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError, ValueError):
            arguments = process.cmdline()
            if re.match(launch_command, " ".join(arguments)) and any(
                link.status == psutil.CONN_LISTEN
                and link.laddr.port == address.port
                and link.laddr.ip in hosts
                and _shares_network(process.pid)
                for link in process.net_connections("tcp")
            ):
                user_id = process.uids().effective
                return LocalServer(
                    process.pid, user_id, arguments, process.environ(), process.cwd()
                )
    return None


def _shares_network(pid: int) -> bool:
    return sys.platform != "linux" or Path(f"/proc/{pid}/ns/net").samefile("/proc/self/ns/net")
