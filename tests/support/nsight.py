"""The events of torch's traces, written as Nsight Systems exports them."""

import shutil
import sqlite3
from contextlib import closing

from tests.support.paths import FIXTURES

# From Nsight Systems 2025.3.1 with `--lazy=false`, on a CPU: two processes of six steps. The tables
# that specprof does not read were dropped. Those of CUDA are there, and empty.
REAL_EXPORT = FIXTURES / "nsight/nvtx_on_cpu.sqlite"
KERNELS, GRAPHS, CALLS, COPIES = (
    f"CUPTI_ACTIVITY_KIND_{kind}" for kind in ("KERNEL", "GRAPH_TRACE", "RUNTIME", "MEMCPY")
)
SMALL_SCHEMA = f"""
    CREATE TABLE StringIds (id, value);
    CREATE TABLE {KERNELS} (start, end, deviceId, correlationId, globalPid, shortName);
    CREATE TABLE {CALLS} (start, end, correlationId, globalTid, nameId);
    CREATE TABLE NVTX_EVENTS (start, end, text, globalTid);
"""
PUSH_POP_RANGE = 59


class Export:
    """`schema` makes the tables, in place of those of the real export."""

    def __init__(self, path, schema=None):
        self.path, self._strings, self._columns = path, {}, {}
        if schema is None:
            shutil.copyfile(REAL_EXPORT, path)
        self.db = sqlite3.connect(path)
        self.db.executescript(schema or "DELETE FROM NVTX_EVENTS; DELETE FROM StringIds")

    def add(self, events, pid=100, device=0, tid=None, whole_graphs=False, registered=False):
        process = 2**48 | pid << 24
        thread, on_device = process | (tid or pid), {"deviceId": device, "globalPid": process}
        graphs = {e["args"]["correlation"]: [] for e in events if "GraphLaunch" in e["name"]}
        for event in events:
            name, category = event["name"], event["cat"]
            start_ns = round(event["ts"] * 1000)
            row = {"start": start_ns, "end": start_ns + round(event["dur"] * 1000)}
            row["correlationId"] = correlation = event.get("args", {}).get("correlation")
            if category in ("kernel", "gpu_memcpy", "gpu_memset"):
                row |= on_device | {"streamId": event["tid"]}
                if whole_graphs and correlation in graphs:
                    graphs[correlation].append(row)
                    continue
                row |= dict.fromkeys(("demangledName", "shortName"), self._string(name))
                row["graphNodeId"] = 2**33 if correlation in graphs else None
                self._insert(KERNELS if category == "kernel" else COPIES, row)
            elif category in ("cuda_runtime", "cuda_driver"):
                called = {"nameId": self._string(f"{name}_v7000"), "globalTid": thread}
                self._insert(CALLS, row | called)
            elif category == "user_annotation":
                row |= {"textId": self._string(name)} if registered else {"text": name}
                self._insert(
                    "NVTX_EVENTS", row | {"globalTid": thread, "eventType": PUSH_POP_RANGE}
                )
        for rows in filter(None, graphs.values()):
            ends = {"start": min(r["start"] for r in rows), "end": max(r["end"] for r in rows)}
            self._insert(GRAPHS, rows[0] | ends)
        return self

    def save(self, *changes):
        with closing(self.db), self.db:
            for change in changes:
                self.db.execute(change)
        return self.path

    def _string(self, text):
        if text not in self._strings:
            self._strings[text] = len(self._strings)
            self._insert("StringIds", {"id": self._strings[text], "value": text})
        return self._strings[text]

    def _insert(self, table, row):
        if table not in self._columns:
            self._columns[table] = self.db.execute(f"PRAGMA table_info({table})").fetchall()
        values = [row.get(c[1], 0 if c[3] else None) for c in self._columns[table]]
        self.db.execute(f"INSERT INTO {table} VALUES ({','.join('?' * len(values))})", values)
