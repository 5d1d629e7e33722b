"""The imports of a user's adapter.

It sees the server's modules, but never loads one: that would run the server's code on the
probe's thread and out of order, or run its main script for a second time.
"""

from __future__ import annotations

import importlib.util
import os
import sys
from typing import Any

from specprof.collectors.probe.mistakes import NotImportedYet


def already_imported(name: str, wants_names: bool) -> Any:
    """What `__import__` would return."""
    main, top = sys.modules["__main__"], name.partition(".")[0]
    main_name = getattr(_spec(main), "name", None)
    if main_name is None:
        main_name = os.path.basename(getattr(main, "__file__", "")).removesuffix(".py")
    module = main if name == main_name else sys.modules.get(name)
    if module is None and top not in sys.modules and importlib.util.find_spec(top) is None:
        raise ModuleNotFoundError(f"the server has no module named {top!r}", name=top)
    if module is None or getattr(_spec(module), "_initializing", False):
        raise NotImportedYet(f"the server has not imported {name!r}", name=name)
    return module if wants_names or name == top else sys.modules[top]


def _spec(module: object) -> object:
    return getattr(module, "__spec__", None)
