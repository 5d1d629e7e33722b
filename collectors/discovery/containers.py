"""The processes of a Docker or Podman container, as the host sees them."""

from __future__ import annotations

import json
import os
import pwd
import re
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from specprof.collectors.processes import is_alive, proc_file
from specprof.errors import SpecprofError
from specprof.redaction import plain_text

CLIENTS = ("docker", "podman")
ANSWER_TIMEOUT_S = 15
# An engine mounts these from a folder that is named after the container.
OWN_FILES = ("/etc/hostname", "/etc/hosts", "/etc/resolv.conf", "/run/.containerenv")


class ContainerClient(NamedTuple):
    program: str
    user: pwd.struct_passwd | None = None  # who called sudo, and may run a rootless engine

    @property
    def label(self) -> str:
        return self.program + (f" as {self.user.pw_name}" if self.user else "")


class Container(NamedTuple):
    client: ContainerClient
    id: str
    status: str
    pid: int


class NoAnswer(Exception):
    """Why one client did not name the container."""


def container_processes(name: str) -> list[psutil.Process]:
    """All of them: one that `docker exec` started is not below the container's first."""
    container = _find(name)
    program = container.client.program
    if container.status == "paused":
        raise SpecprofError(f"container {name} is paused. Run `{program} unpause {name}` first.")
    if container.status != "running":
        raise SpecprofError(
            f"container {name} is not running: its state is {container.status}. "
            f"Start it with `{program} start {name}`."
        )
    everything = [process for process in psutil.process_iter() if is_alive(process)]
    first = next((process for process in everything if process.pid == container.pid), None)
    if first is not None and _is_in_cgroup(first, container.id):
        return [process for process in everything if _is_in_cgroup(process, container.id)]
    if first is not None and _mounts_own_files(first, container.id):
        return [process for process in everything if _root_mount(process) == _root_mount(first)]
    raise SpecprofError(
        f"{program} says that container {name} is process {container.pid}, but no such process "
        "here belongs to it. The engine runs on another machine or in a VM, as Docker Desktop "
        "does, or specprof is in a container itself. Run specprof on the engine's host, or "
        f"inside: {program} exec -it --privileged -u root {name} specprof attach"
    )


def _find(name: str) -> Container:
    if not re.fullmatch(r"/?[a-zA-Z0-9][\w.-]*", name, re.ASCII):
        raise SpecprofError(
            f"{name!r} is not a container's name or id, which starts with a letter "
            "or a digit. `docker ps` and `podman ps` list them."
        )
    found: dict[str, Container] = {}
    reasons = []
    for client in _clients():
        try:
            container = _inspect(client, name)
            found.setdefault(container.id, container)
        except NoAnswer as reason:
            reasons.append(f"  {client.label}: {reason}")
    if not found and not reasons:
        raise SpecprofError(
            "--container needs docker or podman, and neither is on PATH. "
            "Install one, or give --pid with the server's pid on the host."
        )
    if not found:
        raise SpecprofError("\n".join([f"container {name} was not found.", *reasons]))
    running = [container for container in found.values() if container.status == "running"]
    if len(running) > 1:
        lines = [f"  --container {c.id[:12]}  {c.client.label}" for c in running]
        raise SpecprofError("\n".join([f"several containers are {name}. Choose one:", *lines]))
    return (running or [*found.values()])[0]


def _clients() -> Iterator[ContainerClient]:
    programs = [program for program in CLIENTS if shutil.which(program)]
    yield from map(ContainerClient, programs)
    with suppress(KeyError, ValueError):
        caller = pwd.getpwuid(int(os.environ["SUDO_UID"]))
        if os.geteuid() == 0 and caller.pw_uid != 0:
            yield from (ContainerClient(program, caller) for program in programs)


def _inspect(client: ContainerClient, name: str) -> Container:
    try:
        result = subprocess.run(
            [client.program, "container", "inspect", "--", name],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=ANSWER_TIMEOUT_S,
            check=False,
            **({} if client.user is None else _as_user(client.user)),
        )
    except subprocess.TimeoutExpired:
        raise NoAnswer(f"no answer in {ANSWER_TIMEOUT_S} s. Check that its engine runs.") from None
    except OSError as error:
        raise NoAnswer(f"cannot be run: {error.strerror}.") from None
    if result.returncode:
        raise NoAnswer(_explain(client.program, result.stderr.decode(errors="replace")))
    with suppress(ValueError, LookupError, TypeError):
        (details,) = json.loads(result.stdout)
        state = details["State"]
        if re.fullmatch(r"[0-9a-f]{64}", details["Id"]):
            status = plain_text(str(state["Status"]))[:20]
            return Container(client, details["Id"], status, int(state["Pid"]))
    raise NoAnswer(f"its answer makes no sense. Try `{client.program} container inspect {name}`.")


def _as_user(user: pwd.struct_passwd) -> dict[str, Any]:
    runtime = Path(f"/run/user/{user.pw_uid}")
    environment = {**os.environ, "HOME": user.pw_dir, "USER": user.pw_name}
    if runtime.is_dir():
        environment["XDG_RUNTIME_DIR"] = str(runtime)
    if (runtime / "docker.sock").exists():
        environment.setdefault("DOCKER_HOST", f"unix://{runtime}/docker.sock")
    ids = {"user": user.pw_uid, "group": user.pw_gid}
    groups = os.getgrouplist(user.pw_name, user.pw_gid)
    return {**ids, "extra_groups": groups, "env": environment, "cwd": "/"}


def _explain(program: str, complaint: str) -> str:
    if re.search(r"no such (container|object)", complaint, re.IGNORECASE):
        return f"no such container. `{program} ps -a` lists them."
    said = plain_text(complaint.strip().rpartition("\n")[2])[:200]
    if "permission denied" in complaint.lower():
        return f"permission to use its engine was denied. Run specprof with sudo. ({said})"
    return f"its engine cannot be reached. Start that, or give --pid. ({said})"


def _is_in_cgroup(process: psutil.Process, container_id: str) -> bool:
    # Podman's monitor, which is outside the container, has a cgroup with the id too.
    return bool(re.search(f"(?<!conmon-){container_id}", proc_file(process, "cgroup")))


def _mounts_own_files(process: psutil.Process, container_id: str) -> bool:
    """The host's mounts name the id as well, but only in where they are mounted."""
    mounts = map(str.split, proc_file(process, "mountinfo").splitlines())
    return any(container_id in fields[3] and fields[4] in OWN_FILES for fields in mounts)


def _root_mount(process: psutil.Process) -> str:
    """A mount's number is unique to its namespace, and anyone may read it."""
    return proc_file(process, "mountinfo").partition(" ")[0]
