"""`--container`. The engines are stand-ins; the container is real namespaces and mounts."""

import json
import os
import shutil
import socketserver
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import psutil
import pytest

from specprof.collectors.discovery import containers
from specprof.collectors.discovery.containers import container_processes
from specprof.errors import SpecprofError
from tests.support import cli
from tests.support.machine import needs_injector, needs_root
from tests.support.run import SAMPLE_ADAPTER, SAMPLE_SERVER

pytestmark = pytest.mark.process
ID = "c0ffee" + "12" * 29
DOCKER = shutil.which("docker")


def details(pid, status="running", container_id=ID):
    return {"Id": container_id, "State": {"Status": status, "Pid": pid}}


@pytest.fixture(autouse=True)
def clients(tmp_path, monkeypatch):
    """The only folder on PATH, so that no test can reach the machine's own engine."""
    folder = tmp_path / "bin"
    folder.mkdir()
    for program in ("unshare", "nsenter", "sh", "mount", "sleep"):
        if found := shutil.which(program):
            (folder / program).symlink_to(found)
    monkeypatch.setenv("PATH", str(folder))
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/engine")
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    for name in ("SUDO_UID", "DOCKER_CONTEXT"):
        monkeypatch.delenv(name, raising=False)
    return folder


def stand_in(folder, program, script):
    (folder / program).write_text(f"#!/bin/sh\n{script}\n")
    (folder / program).chmod(0o755)


def answer(*arguments):
    return f"echo '{json.dumps([details(*arguments)])}'"


@pytest.fixture
def docker_engine(clients, tmp_path):
    """Docker's real client, on a socket that answers with the containers put into this dict."""
    if DOCKER is None:
        pytest.skip("needs Docker's client")
    (clients / "docker").symlink_to(DOCKER)
    known = {}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            found = known.get(self.path.split("/")[-2])
            self.send_response(200 if found else 404)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(found or {"message": "No such container"}).encode())

        def log_message(self, *_):
            pass

    with socketserver.UnixStreamServer(str(tmp_path / "engine"), Handler) as engine:
        threading.Thread(target=engine.serve_forever, args=[0.01]).start()
        yield known
        engine.shutdown()


@pytest.fixture
def container(tmp_path):
    """The first process of new namespaces, with /etc/hosts mounted as Docker does it."""
    hosts = tmp_path / ID / "hosts"
    hosts.parent.mkdir()
    hosts.touch()
    unshare = ("unshare", "--pid", "--net", "--mount-proc", "--kill-child")
    if subprocess.run([*unshare, "sleep", "0"]).returncode:
        pytest.skip("cannot make namespaces here")
    script = f"mount --bind {hosts} /etc/hosts && echo && exec sleep 600"
    with psutil.Popen([*unshare, "sh", "-c", script], stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            yield process.children()[0]
        finally:
            process.kill()


@needs_root
@needs_injector
def test_a_server_that_exec_started_is_recorded(docker_engine, container, path):
    docker_engine["llm"] = details(container.pid)
    arguments = ("attach", "--container", "llm", "--adapter", SAMPLE_ADAPTER, "-o", path)
    enter = ("nsenter", "--pid", "--net", "--mount", "--target", str(container.pid))
    with psutil.Popen([*enter, sys.executable, SAMPLE_SERVER]) as exec_session:
        try:
            (server,) = cli.wait_until(exec_session.children)
            assert server not in container.children(recursive=True)
            result = cli.run(*arguments, "--duration", 0.3)
            assert "tokens per step" in result.stdout, result.stderr
        finally:
            container.kill()


@pytest.mark.parametrize(
    ("known", "message"),
    [
        (None, "docker: no such container"),
        (details(0, "exited"), "not running.*docker start llm"),
        (details(1, "paused"), "docker unpause llm"),
        (details(os.getpid()), "no such process here belongs to it.*another machine"),
    ],
)
def test_a_container_that_cannot_be_entered(docker_engine, known, message):
    docker_engine["llm"] = known
    with pytest.raises(SpecprofError, match=message):
        container_processes("llm")


def test_a_container_is_known_by_its_cgroup_without_its_monitor(clients, monkeypatch):
    us, parent = psutil.Process(), psutil.Process().parent()
    cgroups = {us: f"0::/libpod-{ID}.scope/container", parent: f"0::/libpod-conmon-{ID}.scope"}
    monkeypatch.setattr(containers, "proc_file", lambda process, _: cgroups.get(process, ""))
    stand_in(clients, "podman", answer(us.pid))
    assert container_processes("llm") == [us]


def test_an_engine_that_does_not_run(docker_engine, tmp_path):
    (tmp_path / "engine").unlink()
    with pytest.raises(SpecprofError, match="docker: its engine cannot be reached"):
        container_processes("llm")


@pytest.mark.parametrize(
    ("scripts", "message"),
    [
        ({}, "neither is on PATH"),
        ({"docker": "echo permission denied >&2; exit 1"}, "denied. Run specprof with sudo"),
        ({"podman": "echo hello"}, "makes no sense"),
        ({"docker": answer(1), "podman": answer(2, "running", "a" * 64)}, "--container aaaa"),
        ({"docker": "exit 1", "podman": answer(1, "paused")}, "podman unpause"),
    ],
)
def test_what_the_clients_say(clients, scripts, message):
    for program, script in scripts.items():
        stand_in(clients, program, script)
    with pytest.raises(SpecprofError, match=message):
        container_processes("llm")


@needs_root
def test_under_sudo_the_callers_rootless_engine_is_asked(monkeypatch, public_folder, container):
    stand_in(public_folder, "podman", f'[ "$(/usr/bin/id -u)" = 1 ] && {answer(container.pid)}')
    monkeypatch.setenv("PATH", str(public_folder))
    with pytest.raises(SpecprofError, match="was not found"):
        container_processes("llm")
    monkeypatch.setenv("SUDO_UID", "1")
    assert container in container_processes("llm")


@pytest.fixture
def public_folder():
    with tempfile.TemporaryDirectory() as name:
        os.chmod(name, 0o755)
        yield Path(name)


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        (["--container=--help"], "not a container's name"),
        (["--container=a", "--pid=1"], "not both"),
    ],
)
def test_bad_arguments(path, arguments, phrase):
    cli.assert_user_error(cli.run("attach", *arguments, "-o", path), phrase)
