"""Hooks on the all-reduces of code that torch.compile has generated for a CPU.

That code calls torch's operators directly. Patching those would mislead any later compilation,
which knows them by identity. So only the generated modules get a stand-in for `torch`.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from specprof.collectors.probe.declare import Absent, Collective, Hook, Replace, Wait
from specprof.collectors.probe.torch_hooks import IN_COMPILED_CODE, group_identifier
from specprof.records import Op, Part

GENERATED = "torch._inductor.runtime.compile_tasks."


class StandIn:
    """Has its own value for a few names, and the real object's for all others."""

    def __init__(self, real: Any, **own: Any) -> None:
        vars(self).update(own, _real=real)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)


def compiled_hooks() -> Iterator[Hook]:
    torch = sys.modules["torch"]
    modules = [module for name, module in list(sys.modules.items()) if name.startswith(GENERATED)]
    modules = [m for m in modules if vars(m).get("torch") is torch and "all_reduce_" in _names(m)]
    if not modules:
        yield Absent(Part.COLLECTIVES, IN_COMPILED_CODE)
        return
    operators, identify = torch.ops._c10d_functional, group_identifier()
    all_reduce = SimpleNamespace(default=operators.all_reduce_.default.__call__)
    wait = SimpleNamespace(default=operators.wait_tensor.default.__call__)

    def read(args: tuple[Any, ...], _: dict[str, Any]) -> tuple[int, int, int, bool]:
        message, _reduction, group_name = args
        return *identify(group_name), message.nbytes, True

    yield Collective(all_reduce, "default", Op.ALL_REDUCE, read)
    yield Wait(wait, "default")
    functional = StandIn(operators, all_reduce_=all_reduce, wait_tensor=wait)
    stand_in = StandIn(torch, ops=StandIn(torch.ops, _c10d_functional=functional))
    for module in modules:
        yield Replace(module, "torch", stand_in, Part.COLLECTIVES)


def _names(module: Any) -> set[str]:
    """The attributes and globals that the module's functions and methods use."""
    owners = [module, *(value for value in vars(module).values() if isinstance(value, type))]
    functions = (value for owner in owners for value in vars(owner).values())
    return {name for f in functions if type(f) is type(_names) for name in f.__code__.co_names}
