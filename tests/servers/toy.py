"""A speculative loop with no dependencies, to try the injector and the probe on any Python.

It answers one JSON line for each line of standard input.
usage: toy.py MODE [--rank=R/N] [--loading] [--cuda] [--green] [--no-threads] [--audited]
MODE is busy, churn or queue; or one of WAITS, in which the main thread leaves steps to another.
"""

import _thread
import ctypes
import gc
import json
import math
import os
import queue
import signal
import sys
import threading
import time
import warnings

ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_ulong(os.getppid()), 0, 0, 0)  # PR_SET_PTRACER


class Engine:
    def __init__(self):
        self.ready = "--loading" not in sys.argv
        self.device = "cuda" if "--cuda" in sys.argv else "cpu"
        self.steps = self.wrong = self.caught = self.alarms = 0
        self.fail_verify = False
        self.verify_s, self.is_churning = 0.001, True
        place = next((flag[7:] for flag in sys.argv if flag.startswith("--rank=")), "0/1")
        self.rank, self.ranks = map(int, place.split("/"))

    def step(self):
        self.steps += 1
        drafted = self.draft()
        try:
            total = self.verify(drafted)
        except ZeroDivisionError:
            self.caught += 1
            return
        self.wrong += total != EXPECTED
        self.finish(drafted, self.steps % 4)

    def draft(self):
        return 3

    def verify(self, drafted):
        if self.fail_verify:
            raise ZeroDivisionError
        time.sleep(self.verify_s)
        return arithmetic()

    def finish(self, drafted, accepted):
        pass

    def rest(self):
        pass


def arithmetic():
    """Spends its time in libm, where an injector that lost the vector state would change it."""
    return sum(math.sin(n) ** 2.5 if math.sin(n) > 0 else math.exp(-n / 99) for n in range(2000))


EXPECTED = arithmetic()
METHODS, FORK = dict(vars(Engine)), os.fork
engine = Engine()
requests = queue.Queue()


def is_hooked():
    is_patched = dict(vars(Engine)) != METHODS or os.fork is not FORK
    return is_patched or any(map(callable, list(vars(engine).values())))


def status():
    with open("/proc/self/maps") as maps:
        shared = maps.read().count("memfd:specprof")
    return {
        "steps": engine.steps,
        "wrong": engine.wrong,
        "caught": engine.caught,
        "alarms": engine.alarms,
        "hooked": is_hooked(),
        "threads": len(os.listdir("/proc/self/task")),
        "fds": len(os.listdir("/proc/self/fd")),
        "shared": shared,
        "traces": [name for name in (*vars(sys), *sys.modules, *globals()) if "specprof" in name],
    }


def fork_and_step(fork):
    """The child's status at its birth, and after five steps."""
    warnings.filterwarnings("ignore", ".*multi-threaded")
    reading, writing = os.pipe()
    child = fork()
    if not child:
        at_birth = status()
        for _ in range(5):
            engine.step()
        os.write(writing, json.dumps([at_birth, status()]).encode())
        os._exit(0)
    os.close(writing)
    with open(reading) as pipe:
        statuses = json.load(pipe)
    os.waitpid(child, 0)
    return statuses


def answer_commands():
    for line in sys.stdin:
        command, answer = json.loads(line), {}
        if "set" in command:
            for name, value in command["set"].items():
                setattr(engine, name, value)
        if "run" in command:
            requests.put(command["run"])
            requests.join()
        if "fork" in command:
            answer["child"] = fork_and_step(FORK if command["fork"] == "unseen" else os.fork)
        if "collect" in command:
            gc.collect()
        if "collect" in command or "count" in command:
            answer["objects"] = len(gc.get_objects())
        if "gc" in command:
            (gc.enable if command["gc"] else gc.disable)()
        print(json.dumps({**status(), **answer}), flush=True)
    os._exit(0)


def serve_queue():
    while True:
        for _ in range(requests.get()):
            engine.step()
        engine.rest()
        requests.task_done()


def churn_heap():
    while True:
        [bytearray(600 + 37 * n) for n in range(200)]
        if not engine.is_churning:
            time.sleep(0.1)


def refuse_new_code_on_main_thread(event, _):
    if event in ("compile", "exec") and threading.get_native_id() == os.getpid():
        os._exit(5)


def time_out(*_):
    raise TimeoutError


def wait_in_event_loop(module):
    __import__(module).run(__import__("asyncio").Event().wait())


def wait_without_retrying():
    libc = ctypes.CDLL(None)
    libc.epoll_wait(libc.epoll_create1(0), ctypes.create_string_buffer(64), 1, -1)
    os._exit(4)


WAITS = {
    "join": lambda: worker.join(),
    "sleep": lambda: time.sleep(3600),
    "asyncio": lambda: wait_in_event_loop("asyncio"),
    "uvloop": lambda: wait_in_event_loop("uvloop"),
    "epoll": wait_without_retrying,
}
mode = sys.argv[1]
signal.signal(signal.SIGTERM, lambda *_: sys.exit(3))
signal.signal(signal.SIGALRM, time_out)
threading.Thread(target=answer_commands, daemon=True).start()
if mode == "churn":
    for _ in range(2):
        threading.Thread(target=churn_heap, daemon=True).start()
if "--green" in sys.argv:  # as gevent does
    _thread.start_new_thread = lambda function, arguments: function(*arguments)
if "--no-threads" in sys.argv:  # no more of them fit into its address space
    threading.stack_size(2**60)
if "--audited" in sys.argv:
    sys.addaudithook(refuse_new_code_on_main_thread)
if mode == "queue":
    serve_queue()
if mode in WAITS:
    worker = threading.Thread(target=serve_queue, daemon=True)
    worker.start()
    WAITS[mode]()
while True:
    try:
        while True:
            engine.step()
    except TimeoutError:
        engine.alarms += 1
