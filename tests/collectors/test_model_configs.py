"""A model's shape, from `--model` or from the name that a server gives."""

import json
import os
import re
import shutil

import huggingface_hub
import pytest
from huggingface_hub import constants

from specprof.collectors.model_configs import MOST_BYTES, read_shape, shape_settings
from specprof.collectors.polling.server import PolledServer
from specprof.errors import SpecprofError
from tests.support.replay import replay

LLAMA = {"num_hidden_layers": 32, "hidden_size": 4096, "torch_dtype": "bfloat16"}
SETTINGS = {"layers": 32, "hidden_size": 4096}
VISION = {"num_hidden_layers": 27, "hidden_size": 1152}


def saved(folder, config=LLAMA, encoding="utf-8"):
    folder.mkdir(parents=True, exist_ok=True)
    text = config if isinstance(config, str) else json.dumps(config, indent=2)
    (folder / "config.json").write_text(text, encoding=encoding)
    return str(folder)


@pytest.fixture(autouse=True)
def downloads(tmp_path, monkeypatch):
    """An empty cache, and a hub that has one model. Gives what the hub was asked for."""
    asked = []

    def download(name, file):
        asked.append((name, file))
        if name != "org/on-hub":
            raise ConnectionError
        return f"{saved(tmp_path / 'downloaded')}/{file}"

    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    return asked


@pytest.mark.parametrize(
    ("config", "shape"),
    [
        (LLAMA, (32, 4096, 2)),
        ({"n_layer": 12, "n_embd": 768}, (12, 768, 2)),
        ({"n_layers": 40, "dim": 5120, "dtype": "float32"}, (40, 5120, 4)),
        (LLAMA | {"torch_dtype": "torch.float32"}, (32, 4096, 4)),
        (LLAMA | {"torch_dtype": "float8_e4m3fn"}, (32, 4096, 2)),
        ({"text_config": LLAMA, "vision_config": VISION, "dtype": "float32"}, (32, 4096, 2)),
        ({"llm_config": VISION, "dtype": "float32", **LLAMA}, (27, 1152, 4)),
        ({"thinker_config": {"text_config": LLAMA}}, (32, 4096, 2)),
        ({"text_config": {"model_type": "llama"}, **LLAMA}, (32, 4096, 2)),
        ({"num_hidden_layers": "32", "hidden_size": 4096.0, "limit": float("inf")}, (32, 4096, 2)),
    ],
)
def test_each_familys_names_give_the_language_models_shape(tmp_path, config, shape):
    assert read_shape(saved(tmp_path, config)) == shape


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_a_config_is_read_however_it_was_saved(tmp_path, encoding):
    folder = saved(tmp_path, encoding=encoding)
    assert read_shape(f"{folder}/config.json") == (32, 4096, 2)
    assert shape_settings(folder) == SETTINGS


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("", "not a whole JSON object"),
        ('{\n"hidden_size": 40', "line 2, column 18"),
        ("[1]", "not a whole JSON object"),
        ('{"a":' * 100_000, "not a whole JSON object"),
        ('{"a": "' + "x" * MOST_BYTES + '"}', "over 8 MiB"),
        ({"vision_config": VISION}, "num_hidden_layers or hidden_size"),
        (LLAMA | {"hidden_size": -1}, "as hidden_size"),
        (LLAMA | {"hidden_size": 40.96}, "as hidden_size"),
        (LLAMA | {"num_hidden_layers": True}, "as num_hidden_layers"),
        (LLAMA | {"num_hidden_layers": 10**8}, "as num_hidden_layers"),
    ],
    ids=range(10),
)
def test_a_bad_config_is_an_error_only_if_the_user_named_it(tmp_path, config, cause):
    folder = saved(tmp_path, config)
    with pytest.raises(SpecprofError, match=cause):
        read_shape(folder)
    assert shape_settings(folder) == {}


def test_a_name_is_looked_for_in_the_cache_before_the_hub(tmp_path, downloads):
    saved(tmp_path / "hub/models--org--cached/snapshots/pinned")
    assert read_shape("org/cached") == read_shape("org/on-hub") == (32, 4096, 2)
    assert downloads == [("org/on-hub", "config.json")]
    with pytest.raises(SpecprofError, match=r"could not be fetched.*HF_TOKEN"):
        read_shape("org/gated")
    for missing in (tmp_path, tmp_path / "none", "none.json"):
        with pytest.raises(SpecprofError, match="cannot read"):
            read_shape(str(missing))


def test_a_servers_name_is_looked_for_on_this_machine_alone(tmp_path, downloads):
    saved(tmp_path / "hub/models--org--cached/snapshots/pinned")
    in_container = "/cache/huggingface/hub/models--org--cached/snapshots/other"
    assert shape_settings("org/cached") == shape_settings(in_container) == SETTINGS
    share = f"/{saved(tmp_path / 'share')}"
    for name in (
        "org/on-hub",
        share,
        None,
        7,
        "",
        "a\0b",
        "x" * 300,
        "x" * 9000,
        "s3://a/b",
        "~no",
    ):
        assert shape_settings(name) == {}
    assert downloads == []


def test_only_a_regular_file_is_opened_for_a_server(tmp_path):
    os.mkfifo(config := tmp_path / "config.json")
    assert shape_settings(str(tmp_path)) == {}
    config.unlink()
    config.mkdir()
    assert shape_settings(str(tmp_path)) == {}
    shutil.rmtree(config)
    config.symlink_to(f"{saved(tmp_path / 'blobs')}/config.json")
    assert shape_settings(str(tmp_path)) == SETTINGS


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_a_server_at_a_url_names_its_model(tmp_path, engine):
    folder = saved(tmp_path / "private-folder" / "big")
    with replay() as server:
        server.show(engine, 0)
        routes = re.sub('"/models/(target|llama)"', json.dumps(folder), json.dumps(server.routes))
        server.routes = json.loads(routes)
        facts = PolledServer(server.client()).run
    assert SETTINGS.items() <= facts.settings.items()
    assert "private-folder" not in repr(facts)
