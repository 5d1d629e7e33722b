"""A loop with a sleep to plant in each part of its step. It is custom_server.py to its adapter.

With `schedule`, each step also waits for a scheduler in another process, as a vLLM worker does.
usage: host_stacks_server.py [PART=MS ...]
"""

import ctypes
import os
import sys
import threading
import time

ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_ulong(os.getppid()), 0, 0, 0)  # PR_SET_PTRACER
delays_s = {part: float(ms) / 1000 for part, ms in (word.split("=") for word in sys.argv[1:])}
never = threading.Event()
queue = {"os": os}
exec(compile("def acquire_read(fd): return os.read(fd, 1)", "shm_broadcast.py", "exec"), queue)
orders, results = os.pipe(), os.pipe()
is_scheduler = "schedule" in delays_s and not os.fork()


def detokenize():
    never.wait(delays_s.get("host", 0))


def schedule():
    time.sleep(delays_s["schedule"])


def pick_token():
    time.sleep(delays_s.get("sample", 0))


def look_up_draft():
    time.sleep(delays_s.get("draft", 0))


def attention():
    time.sleep(delays_s.get("verify", 0))


def wait_for_request():
    time.sleep(delays_s.get("idle", 0))


def write_metrics():
    while True:
        time.sleep(0.005)
        never.wait(0.005)


class Engine:
    draft_depth = 1

    def generate(self):
        for _ in range(20):
            self.step()

    def step(self):
        draft = self.propose()
        self.accept([], draft, self.forward())
        detokenize()
        if "schedule" in delays_s:
            os.write(results[1], b".")
            queue["acquire_read"](orders[0])

    def propose(self):
        look_up_draft()
        return [0]

    def forward(self):
        attention()

    def accept(self, words, draft, predicted):
        pick_token()
        return 1


def serve():
    while True:
        Engine().generate()
        wait_for_request()


sys.modules["custom_server"] = sys.modules["__main__"]
if is_scheduler:
    os.close(results[1])
    while queue["acquire_read"](results[0]):
        schedule()
        os.write(orders[1], b".")
    sys.exit()
threading.Thread(target=write_metrics, daemon=True).start()
threading.Thread(target=serve, daemon=True).start()
print("ready", flush=True)
while True:
    time.sleep(0.02)  # the probe starts on this thread
