"""What travels into a server can run there, where nothing of specprof's is installed."""

import ast
import sys

import pytest

from specprof.collectors.engines.registry import PYTHON_ENGINES
from specprof.collectors.inject.payload import adapter_source, travelling_modules


def imports_of(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module


@pytest.mark.parametrize("engine", PYTHON_ENGINES)
def test_it_imports_only_itself_and_the_standard_library(engine):
    modules = travelling_modules(adapter_source(engine))
    assert f"specprof.collectors.engines.{engine}.probe" in modules
    strangers = {
        (name, imported)
        for name, source in modules.items()
        for imported in imports_of(source)
        if imported not in modules and imported.partition(".")[0] not in sys.stdlib_module_names
    }
    assert not strangers
