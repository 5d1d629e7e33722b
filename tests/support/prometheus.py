"""Scraping specprof, by hand or with a real Prometheus."""

import http.client
import json
import os
import re
import shutil
import subprocess
from contextlib import closing, contextmanager, suppress
from urllib.parse import urlencode, urlsplit

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.cli import wait_until
from tests.support.rig import free_port


def get(url, **headers):
    parts = urlsplit(url)
    with closing(http.client.HTTPConnection(parts.netloc, timeout=60)) as connection:
        connection.request("GET", parts._replace(scheme="", netloc="").geturl(), headers=headers)
        reply = connection.getresponse()
        return reply.status, reply.read()


def by_series(families):
    """Keys are like `step_part_seconds{part=draft}`."""
    values = {}
    for sample in (sample for family in families for sample in family.samples):
        labels = ",".join(f"{name}={value}" for name, value in sorted(sample.labels.items()))
        key = sample.name.removeprefix("specprof_") + (labels and f"{{{labels}}}")
        assert key not in values
        values[key] = sample.value
    return values


def scrape(url):
    status, body = get(url)
    assert status == 200
    return by_series(text_string_to_metric_families(body.decode()))


def scrape_when(url, condition):
    return wait_until(lambda: condition(values := scrape(url)) and values)


def url_of(command):
    command.wait_for("serving metrics")
    return re.search(r"serving metrics at (\S+)", command.stderr)[1]


def program(name):
    folder = os.environ.get("SPECPROF_TEST_PROMETHEUS")
    found = shutil.which(name, path=folder)
    if found is None:
        assert not folder, f"SPECPROF_TEST_PROMETHEUS is set, and has no {name}"
        pytest.skip(f"needs {name} on the PATH, or in SPECPROF_TEST_PROMETHEUS")
    return found


def assert_promtool_accepts(body):
    command = [program("promtool"), "check", "metrics"]
    result = subprocess.run(command, input=body, capture_output=True)
    assert (result.returncode, result.stdout + result.stderr) == (0, b"")


@contextmanager
def prometheus(folder, target, instances):
    """It scrapes the one target under each instance's name. Gives a function that asks its API."""
    groups = [{"targets": [target], "labels": {"instance": name}} for name in instances]
    job = {"job_name": "specprof", "scrape_interval": "1s", "static_configs": groups}
    (folder / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
    address = f"127.0.0.1:{free_port()}"
    flags = {
        "config.file": folder / "prometheus.yml",
        "storage.tsdb.path": folder / "data",
        "web.listen-address": address,
        "log.level": "warn",
    }

    def ask(endpoint, **parameters):
        status, body = get(f"http://{address}/api/v1/{endpoint}?{urlencode(parameters)}")
        assert status == 200, body
        return json.loads(body)["data"]

    def is_ready():
        assert process.poll() is None
        with suppress(ConnectionError):
            return get(f"http://{address}/-/ready")[0] == 200

    command = [program("prometheus"), *(f"--{name}={value}" for name, value in flags.items())]
    with subprocess.Popen(command) as process:
        try:
            wait_until(is_ready)
            yield ask
        finally:
            process.kill()
