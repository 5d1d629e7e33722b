"""A real Prometheus scrapes specprof on a real server, and answers the Grafana dashboard."""

import json
import math
import re
import time
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from specprof.samples.traffic import send
from tests.support import cli
from tests.support.machine import needs_injector
from tests.support.paths import ROOT
from tests.support.prometheus import assert_promtool_accepts, get, program, prometheus, url_of

DASHBOARD = json.loads((ROOT / "samples/grafana-dashboard.json").read_text())
TARGETS = [target for panel in DASHBOARD["panels"] for target in panel.get("targets", ())]
INSTANCES = ["gpu-1.example:9464", "gpu-2.example:9464"]


def filled(query, variables):
    """As Grafana does for a variable with several values."""
    for name, values in variables.items():
        pattern = "|".join(value.replace(".", r"\\.") for value in values)
        query = query.replace(f"${name}", f"({pattern})")
    return query.replace("$__rate_interval", "1m")


def values_of_variables(ask):
    variables = {}
    for variable in DASHBOARD["templating"]["list"]:
        if variable["type"] == "query":
            query = filled(variable["query"], variables)
            series, label = re.fullmatch(r"label_values\((.+), (\w+)\)", query).groups()
            variables[variable["name"]] = ask(f"label/{label}/values", **{"match[]": series})
    return variables


def assert_has_data(ask, target, variables):
    query, now = filled(target["expr"], variables), time.time()
    if target["instant"]:
        found = ask("query", query=query)["result"]
    else:
        found = ask("query_range", query=query, start=now - 60, end=now, step=1)["result"]
    assert found, query
    for series in found:
        points = series.get("values") or [series["value"]]
        assert all(math.isfinite(float(value)) for _, value in points), query
        assert set(re.findall(r"{{(\w+)}}", target["legendFormat"])) <= series["metric"].keys()
    return [series["metric"] for series in found]


@pytest.mark.alone
@needs_injector
def test_prometheus_scrapes_a_real_server_and_every_query_has_data(planted, path, tmp_path):
    program("prometheus")
    flags = (
        "--prometheus",
        0,
        "--prometheus-window",
        600,
        "--max-size",
        "1MB",
        "--baseline-tps",
        9,
    )
    with (
        cli.attached(planted.pids[0], path, *flags) as attach,
        prometheus(tmp_path, urlsplit(url := url_of(attach)).netloc, INSTANCES) as ask,
    ):

        def wait_for(query):
            cli.wait_until(lambda: len(ask("query", query=query)["result"]) == len(INSTANCES))

        wait_for("specprof_drafted_tokens_total == 0")
        delays_ms = {"link": 25, "rank1": 40}
        replies = [send(planted.port, tokens=60, delays_ms=delays_ms) for _ in range(2)]
        for name in ("drafted", "accepted"):
            wait_for(f"specprof_{name}_tokens_total == {sum(reply[name] for reply in replies)}")
        wait_for('specprof_limit{limit="interconnect"} == 1')
        # Four of a step's all-reduces sleep for 25 ms.
        wait_for('specprof_step_part_seconds{part="transfer"} > 0.09')
        wait_for('specprof_waited_for_seconds{rank="1"}')
        wait_for(
            "abs(sum without (part) (specprof_step_part_seconds) - specprof_step_seconds) < 1e-6"
        )
        assert_promtool_accepts(get(url)[1])

        variables = values_of_variables(ask)
        assert variables == {"job": ["specprof"], "instance": INSTANCES}
        every = [labels for target in TARGETS for labels in assert_has_data(ask, target, variables)]
        assert "interconnect (estimated)" in {labels.get("name", "").strip() for labels in every}
        one = variables | {"instance": INSTANCES[:1]}
        own = [labels for target in TARGETS for labels in assert_has_data(ask, target, one)]
        assert {labels.get("instance") for labels in own} == {INSTANCES[0], None}


def test_every_panel_follows_the_variables():
    assert len(TARGETS) > 10
    assert DASHBOARD["templating"]["list"][0]["name"] == "datasource"
    for target in TARGETS:
        assert target["datasource"]["uid"] == "${datasource}"
        selectors = set(re.findall(r"specprof_\w+({.*?})?", target["expr"]))
        assert selectors == {'{job=~"$job", instance=~"$instance"}'}


@pytest.mark.slow
def test_a_wheel_brings_the_dashboard(installed_from_wheel):
    environment = Path(installed_from_wheel[0]).parents[1]
    (file,) = environment.glob("lib/python*/site-packages/specprof/samples/grafana-dashboard.json")
    assert json.loads(file.read_text()) == DASHBOARD
