"""What the SGLang adapter decides from a server's settings."""

from types import SimpleNamespace
from unittest import mock

import pytest

from specprof.collectors.engines.sglang import probe as sglang
from specprof.collectors.probe.declare import Absent
from specprof.records import Part


@pytest.mark.parametrize(("world_size", "absent"), [(1, []), (2, [Part.COLLECTIVES])])
def test_compiled_code_hides_collectives_only_where_there_are_any(monkeypatch, world_size, absent):
    monkeypatch.setattr(sglang, "rank_and_world_size", lambda: (0, world_size))
    for name in ("coordinator_hooks", "distributed_hooks"):
        monkeypatch.setattr(sglang, name, lambda *_: ())
    facts = {"settings": {"enable_torch_compile": True}, "method": None, "rank": 0}
    tracker = mock.Mock(facts=facts)

    hooks = sglang.hooks(SimpleNamespace(draft_worker=None), SimpleNamespace(tracker=tracker))
    assert [hook.parts for hook in hooks if isinstance(hook, Absent)] == absent
