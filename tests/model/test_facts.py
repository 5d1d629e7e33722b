"""Facts come from a server or a file: a bad value goes, and its neighbours stay."""

import json
import math
from dataclasses import fields

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from specprof.model.facts import MOST_KERNEL_NAMES, MOST_NODE_ITEMS, Facts, Node
from specprof.model.untrusted import MOST_ITEMS


@pytest.mark.parametrize("bad", ["2", 2.0, True, -1, 2**70, 10**400, None, [2], {"ranks": 2}])
def test_a_bad_value_changes_nothing_and_the_others_count(bad):
    facts = Facts(ranks=4).updated({"ranks": bad, "engine": "toy", "unknown": 1})
    assert facts == Facts(ranks=4, engine="toy")


@pytest.mark.parametrize("bad", [math.nan, math.inf, -0.1, 1.5, "all", None, []])
def test_so_it_is_within_a_fact(bad):
    facts = Facts().updated({"continuous": {"share": bad, "steps": 3, "unknown": 1}})
    assert facts.continuous == {"steps": 3}


def test_numbers_keep_their_type_and_numpys_floats_count():
    told = {"share": 1, "cost": 0.0, "slowdown": np.float64(1.5)}
    stored = Facts().updated({"continuous": told}).as_stored()["continuous"]
    assert json.dumps(stored) == '{"share": 1, "cost": 0.0, "slowdown": 1.5}'


def test_settings_are_plain_values():
    sound = {"a": True, "b": 2**70, "c": -0.5, "d": "text"}
    told = {"e": math.nan, "f": None, "g": [1], "h": {"i": 1}, **sound}
    assert Facts().updated({"settings": told}).settings == sound


def test_a_bad_item_moves_no_other_where_positions_count():
    card = {"index": 1, "nvlinks": "many", "max_width": None}
    hardware = {"gpus": [{"name": "no index"}, card], "p2p": [7, [True, 1, False]]}
    facts = Facts().updated({"hardware": hardware, "kernels": ["a", 5, "b"]})
    assert facts.kernels == ["a", "5", "b"]
    assert facts.hardware == {
        "gpus": [None, {"index": 1, "max_width": None}],
        "p2p": [None, [True, None, False]],
    }


def test_what_earlier_releases_wrote_is_read_whole():
    limits = dict.fromkeys(("max_generation", "max_width", "card_generation", "card_width"), 4)
    card = {"index": 101, "uuid": "ab", "name": "L4", "max_sm_clock_mhz": None, "nvlinks": 0}
    function = {"name": "sample", "file": "sampler.py", "caller": "", "samples": 9}
    paced = {"share": 0.2, "slowdown": 0.9, "cost": 0.0, "stall_ms": 2.5, "cupti": 130001}
    told = {
        "burst": {"asked_steps": 20, "steps": 8, "stall_ms": 1.5, "ended": "idle", "problem": ""},
        "continuous": {"steps": 64, "windows": 8, "problem": "", **paced},
        "host_functions": {"samples": 10, "functions": [function], "problem": "it ended"},
        "hardware": {
            "driver": "550.54",
            "gpus": [None, {**card, **limits, "node": "b", "index_on_node": 1}],
            "paths": [[None, 40], [40, None]],
            "p2p": [[None, True], [None, None]],
            "nvlink": [[None, False], [False, None]],
            "rank_gpus": [-1, 101],
            "lost": [101],
            "problem": "",
        },
    }
    stored = Facts().updated(told).as_stored()
    assert {name: stored[name] for name in told} == told


def test_elsewhere_it_is_left_out():
    facts = Facts().updated({"nodes": ["a", {"name": "b", "ranks": [0, -1, "1", 2], "lost": 3}]})
    assert facts.nodes == [Node("b", [0, 2])]


def test_everything_is_cut_to_its_size():
    many = [str(number) for number in range(5000)]
    told = {"kernels": many, "notices": many, "settings": dict.fromkeys(many, 1)}
    told["nodes"] = [{"ranks": list(range(5000))}] * 100
    facts = Facts().updated(told | {"runs": [{"runs": [{}]}] * 100})
    assert (len(facts.kernels), len(facts.nodes[0].ranks)) == (MOST_KERNEL_NAMES, MOST_NODE_ITEMS)
    assert {*map(len, (facts.notices, facts.settings, facts.nodes, facts.runs))} == {MOST_ITEMS}
    assert facts.runs[0].runs == []


def test_a_file_calls_the_servers_warnings_signs():
    run = Facts(server_warnings={"interconnect": "it is off"})
    facts = Facts(server_warnings=run.server_warnings, runs=[run])
    stored = facts.as_stored()
    assert stored["signs"] == stored["runs"][0]["signs"] == run.server_warnings
    assert "server_warnings" not in json.dumps(stored)
    assert Facts().updated(stored) == facts


NAMES = st.sampled_from(
    [field.name for field in (*fields(Facts), *fields(Node))]
    + ["steps", "share", "problem", "functions", "samples", "index", "paths", "rank_gpus"]
)
ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=4),
)


@settings(max_examples=60, deadline=None)
@given(st.dictionaries(NAMES, ANY_JSON, max_size=6))
def test_whatever_was_told_is_stored_and_read_back(told):
    facts = Facts().updated(told)
    assert Facts().updated(json.loads(json.dumps(facts.as_stored(), allow_nan=False))) == facts
