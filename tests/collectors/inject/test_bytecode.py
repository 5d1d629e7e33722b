"""The probe's bytecode, which a server on specprof's own version of Python need not compile."""

from importlib.util import MAGIC_NUMBER

import pytest

from specprof.collectors.attach.adapter_file import LARGEST_FILE_BYTES
from specprof.collectors.engines.registry import PYTHON_ENGINES
from specprof.collectors.inject.payload import Adapter, adapter_source, common_modules, probe_source
from specprof.collectors.probe import bootstrap

TRACKER = "specprof.collectors.probe.tracker"


def sent_parts(adapter):
    parts = probe_source(Adapter(adapter)).split("\0")
    return dict(zip(parts[::2], parts[1::2], strict=True))


def test_it_is_what_the_server_would_have_compiled_and_names_no_folder():
    file = f"<{TRACKER}>"
    code = bootstrap._bytecode(sent_parts(adapter_source("vllm")), file)
    assert code == compile(common_modules()[TRACKER], file, "exec", dont_inherit=True)
    inner = [each for each in code.co_consts if type(each) is type(code)]
    assert {each.co_filename for each in (code, *inner)} == {file}


def test_that_of_another_python_is_not_used():
    text = sent_parts("")[f"{MAGIC_NUMBER.hex()} <{TRACKER}>"]
    assert bootstrap._bytecode({f"00000d0a <{TRACKER}>": text}, f"<{TRACKER}>") is None


def test_it_still_fits_beside_the_largest_adapter():
    assert bootstrap._bytecode(sent_parts("#" * LARGEST_FILE_BYTES), f"<{TRACKER}>")


@pytest.mark.parametrize("name", PYTHON_ENGINES)
def test_only_the_chosen_engine_travels_and_its_adapter_is_compiled(name):
    parts = sent_parts(adapter_source(name))
    of_engines = {part for part in parts if part.startswith("specprof.collectors.engines.")}
    module = f"specprof.collectors.engines.{name}.probe"
    trial = f"specprof.collectors.engines.{name}.trial"
    assert of_engines == ({module, trial} if PYTHON_ENGINES[name].takes_trial else {module})
    assert parts[module] == parts["<adapter>"]
    assert bootstrap._bytecode(parts, f"<{module}>")


def test_an_engines_probe_travels_with_a_users_adapter_that_imports_it():
    module = "specprof.collectors.engines.vllm.probe"
    assert module in sent_parts(f"from {module} import VllmCounter")
    assert module not in sent_parts("from specprof.adapter import Step")
