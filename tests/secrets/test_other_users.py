"""What another user of the machine can read."""

import os
import stat
import subprocess
import sys
from urllib.parse import urljoin, urlsplit

import pytest

from specprof.session.launch import ServerLog
from tests.support.paths import FIXTURES
from tests.support.perfetto import served

NOBODY = 65534
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to be another user")
AS_NOBODY = f"""if True:
    import encodings.idna, os, sys, urllib.request as web
    browser = web.build_opener(web.ProxyHandler({{}}), web.HTTPCookieProcessor())
    os.setuid({NOBODY})
    for url in sys.argv[1:]:
        try:
            print(browser.open(url).status)
        except web.HTTPError as error:
            print(error.code)"""


def statuses_for_another_user(*urls):
    return subprocess.check_output([sys.executable, "-c", AS_NOBODY, *urls], text=True).split()


@pytest.mark.process
@needs_root
def test_another_user_gets_the_trace_only_by_the_printed_address(tmp_path):
    trace = tmp_path / "trace.json"
    trace.write_text("an older one")
    trace.chmod(0o666)
    with served(FIXTURES / "format-2.specprof", "-o", trace, "--force", SUDO_USER="") as (_, url):
        root, served_trace = urljoin(url, "/"), urljoin(url, "/localtrace")
        guessed = root + "0" * len(urlsplit(url).path[1:])
        assert statuses_for_another_user(root, guessed, served_trace) == ["403", "404", "403"]
        assert statuses_for_another_user(url, served_trace) == ["200", "200"]
    assert stat.S_IMODE(trace.stat().st_mode) == 0o600


@needs_root
def test_the_servers_log_is_private_whatever_the_umask_and_under_sudo(tmp_path, monkeypatch):
    (tmp_path / "a.log").write_text("an older one, which others can read")
    for name in ("SUDO_UID", "SUDO_GID"):
        monkeypatch.setenv(name, str(NOBODY))
    umask = os.umask(0)
    try:
        log = ServerLog(tmp_path / "a.specprof", is_echoed=False)
    finally:
        os.umask(umask)
    os.write(log.fd, b"Received request 1: prompt: 'MARK', params: 1\napi_key='MARK'\n")
    assert log.last_lines() == ["Received request 1: prompt: '***', params: 1", "api_key=***"]
    os.close(log.fd)
    status = (tmp_path / "a-1.log").stat()
    assert (stat.S_IMODE(status.st_mode), status.st_uid) == (0o600, NOBODY)
