"""A plain client of CUPTI, with the numbers and offsets of NVIDIA's headers."""

import ctypes
import os
import struct
import threading
from ctypes import CFUNCTYPE, POINTER, byref, c_size_t, c_uint32, c_void_p
from typing import NamedTuple

COPY, FILL, KERNEL = 1, 2, 10
DRIVER, RUNTIME = 1, 2
ENTER, EXIT = 0, 1
FORCED = 1
KERNEL_BYTES = 216

cupti = ctypes.CDLL("libcupti.so.13", os.RTLD_NOLOAD)
OnCall = CFUNCTYPE(None, c_void_p, c_uint32, c_uint32, c_void_p)
OnRequest = CFUNCTYPE(None, POINTER(c_void_p), POINTER(c_size_t), POINTER(c_size_t))
OnComplete = CFUNCTYPE(None, c_void_p, c_uint32, c_void_p, c_size_t, c_size_t)


class Call(NamedTuple):
    domain: int
    id: int
    site: int
    correlation_id: int


class Record(NamedTuple):
    kind: int
    start: int
    end: int
    correlation_id: int | None = None  # these are read from kernels only
    graph_id: int | None = None
    name: str | None = None


def read_record(address):
    kind, start, end = struct.unpack("<I12xQQ", ctypes.string_at(address, 32))
    if kind != KERNEL:
        return Record(kind, start, end)
    correlation_id, name, graph_id = struct.unpack("<92xI8xQ44xI", ctypes.string_at(address, 160))
    return Record(kind, start, end, correlation_id, graph_id, ctypes.string_at(name).decode())


class Client:
    def __init__(self):
        self.calls, self.records, self.buffers = [], [], []
        self.buffer_bytes = 2**16  # with 0, it refuses
        self.has_buffer_back = threading.Event()
        self.handle = c_void_p()
        self._callbacks = OnCall(self._call), OnRequest(self._request), OnComplete(self._complete)
        assert cupti.cuptiActivityRegisterCallbacks(*self._callbacks[1:]) == 0

    def subscribe(self):
        return cupti.cuptiSubscribe(byref(self.handle), self._callbacks[0], None)

    def watch(self, domain, *ids):
        for number in ids:
            assert cupti.cuptiEnableCallback(1, self.handle, domain, number) == 0

    def trace(self, is_on=True):
        switch = cupti.cuptiActivityEnable if is_on else cupti.cuptiActivityDisable
        assert [switch(kind) for kind in (KERNEL, COPY, FILL)] == [0, 0, 0]

    def flush(self, flags=0):
        assert cupti.cuptiActivityFlushAll(flags) == 0
        records, self.records = self.records, []
        return records

    def dropped(self):
        count = c_size_t()
        assert cupti.cuptiActivityGetNumDroppedRecords(None, 0, byref(count)) == 0
        return count.value

    def close(self):
        self.trace(False)
        self.flush(FORCED)
        cupti.cuptiUnsubscribe(self.handle)

    def _call(self, _, domain, number, data):
        site, correlation_id = struct.unpack("<I60xI", ctypes.string_at(data, 68))
        self.calls.append(Call(domain, number, site, correlation_id))

    def _request(self, address, size, most_records):
        address[0], size[0], most_records[0] = None, self.buffer_bytes, 0
        if self.buffer_bytes:
            self.buffers.append((ctypes.c_uint64 * (self.buffer_bytes // 8))())
            address[0] = ctypes.addressof(self.buffers[-1])

    def _complete(self, context, stream, address, size, used):
        record = c_void_p()
        while not cupti.cuptiActivityGetNextRecord(
            c_void_p(address), c_size_t(used), byref(record)
        ):
            self.records.append(read_record(record.value))
        self.has_buffer_back.set()
