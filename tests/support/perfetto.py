"""Opening an export in the real viewer, in headless Chromium."""

import os
import re
import shutil
from contextlib import contextmanager
from urllib.parse import urljoin

import pytest

from tests.support import cli

# No name resolves, and Chromium's own background requests are off.
FLAGS = [
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-proxy-server",
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
NO_SCREEN = {"DISPLAY": "", "WAYLAND_DISPLAY": "", "BROWSER": ""}
TIMEOUT_MS = 300_000
QUERY = """async (sql) => {
    const result = await window.app.trace.engine.query(sql), rows = [];
    for (const row = result.iter({}); row.valid(); row.next()) {
        const values = result.columns().map((name) => row.get(name));
        rows.push(values.map((value) => typeof value === "bigint" ? Number(value) : value));
    }
    return rows;
}"""
IS_LOADED = "() => window.app?.trace && !window.app.isLoadingTrace"


@contextmanager
def served(*arguments, command=cli.SPECPROF, **environment):
    """Runs `specprof export --open`. Gives the command and its URL."""
    environment = os.environ | NO_SCREEN | environment
    with cli.started("export", *arguments, "--open", command=command, env=environment) as export:
        export.wait_for("serving")
        yield export, re.search(r"http://127\.0\.0\.1:\d+/\w+", export.stderr)[0]
        export.stop()


@contextmanager
def chromium():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        assert not os.environ.get("SPECPROF_TEST_BROWSER"), "chromium is not installed"
        pytest.skip("needs chromium on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=FLAGS)
        try:
            yield browser
        finally:
            browser.close()


class Page:
    """The viewer with its trace loaded. It may reach nothing but `url`."""

    def __init__(self, browser, url):
        self.refused, self.errors = [], []
        context = browser.new_context(service_workers="block")
        context.set_default_timeout(TIMEOUT_MS)
        context.route(lambda asked: not asked.startswith(urljoin(url, "/")), self._refuse)
        self.page = context.new_page()
        self.page.on("pageerror", lambda error: self.errors.append(str(error)))
        self.page.goto(url)
        self.page.wait_for_function(IS_LOADED)

    def _refuse(self, route):
        self.refused.append(route.request.url)
        route.abort()

    def query(self, sql):
        return [tuple(row) for row in self.page.evaluate(QUERY, sql)]

    def import_errors(self):
        return self.query("SELECT name, value FROM stats WHERE severity != 'info' AND value > 0")
