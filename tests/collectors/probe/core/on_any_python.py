"""Usage: on_any_python.py LIBRARY. It holds the C to the Python, and exits amid hooked calls."""

import ctypes
import sys
import threading
import time
from pathlib import Path
from types import ModuleType

ROOT = Path(__file__).parents[4]


def exit_with_threads_in_brackets(bench):
    def nap(*_):
        time.sleep(0.0001)

    def serve(hooked):
        while True:
            bench.stamper.begin()
            hooked()
            if not started.is_set():
                barrier.wait(60)

    hooks = [bench.hooked(nap, 1), bench.hooked(int, 0, nap), bench.hooked(int, 0, None, nap)]
    started = threading.Event()
    barrier = threading.Barrier(len(hooks) + 1, started.set)
    for hooked in hooks:
        threading.Thread(target=serve, args=[hooked], daemon=True).start()
    barrier.wait(60)


def main():
    sys.path.insert(0, str(ROOT))
    for name, folder in {"specprof": "specprof", "specprof.collectors": "collectors"}.items():
        sys.modules[name] = ModuleType(name)
        sys.modules[name].__path__ = [str(ROOT / folder)]
    from specprof.collectors.probe.core.loading import Core, python_core
    from tests.collectors.probe.core.bench import Bench, stopped_clock
    from tests.collectors.probe.core.walk import compare

    library = ctypes.PyDLL(sys.argv[1])
    library.core_types.restype = ctypes.py_object
    in_c = Core(*library.core_types())
    with stopped_clock(library) as clock:
        for seed in range(3):
            compare(in_c, python_core(), clock, seed)

    # None and the booleans are counted before 3.12, and the headers of later versions may not.
    stamper = Bench(in_c).stamper
    before = [sys.getrefcount(each) for each in (None, True, False)]
    for _ in range(2000):
        stamper.begin(), stamper.enter(1), stamper.enter(1), stamper.leave()
    after = [sys.getrefcount(each) for each in (None, True, False)]
    if sys.version_info < (3, 12):
        assert all(abs(a - b) < 100 for a, b in zip(before, after, strict=True)), (before, after)

    for core in (in_c, python_core()):
        exit_with_threads_in_brackets(Bench(core))
    print("{}.{} agrees".format(*sys.version_info))


if __name__ == "__main__":
    main()
