"""For scripts on the simulated CUDA runtime: planting times and faults, and reading the truth.

    import cuda_simulator as simulator

    group = simulator.join("tp", rank, ranks)
    simulator.label(1)
    simulator.launch("gemm", us=300)
    simulator.launch(simulator.NCCL_ALL_REDUCE, us=50, group=group)
    torch.cuda.synchronize()
    print(simulator.take_truth(1).wait_ns, simulator.state())

Kernels compute nothing, so results are arbitrary. The exceptions are copies and, on up to 1,024
floats, a fill, NCCL's eager sum and `(tensor == number).all()`.

`plant` changes a setting for one process at any time. A variable such as
SIMULATED_CUDA_TRANSFER_US=80 sets it from the start, also for the children.

| Setting | Usual | Meaning |
|---|---|---|
| device_count | 2 | Read at the first CUDA call. CUDA_VISIBLE_DEVICES chooses among them. |
| kernel_us | 5 | The time of each of torch's kernels, but for torch.cuda._sleep |
| transfer_us | 20 | NCCL's collectives take this, plus their bytes at link_gb_per_s |
| link_gb_per_s | 100 | |
| slow_device | -1 | On this device, all but collectives take slow_factor times as long |
| slow_factor | 1 | |
| cupti_taken | 0 | Another tool has subscribed |
| cupti_version | 130001 | What cuptiGetVersion says |
| zero_timestamps | 0 | Records of the device's work have no times |
| dropped_share | 0 | This share of the records is dropped, and counted |
| wrong_graph_ids | 0 | After its first window, a graph's kernels keep a launch id of that one |
| leak_bytes_per_record | 0 | GPU memory is lost until CUPTI's pool is full; then times are zero |
| traced_kernel_us | 0 | The device idles for this long before each traced kernel |
| traced_launch_us | 0 | A launch takes the host this much longer for each traced kernel |
| lasting_slowdown | 1 | From the first tracing on, all but collectives take this factor longer |
| first_use_stall_ms | 0 | The first subscription, or enabling of records, takes this long |
| flush_ms | 0 | A flush takes this long and then breaks any capture, as if it awaited the device |

A graph keeps the kernel_us, transfer_us and link_gb_per_s of its capture.
"""

import ctypes
import os
from ctypes import byref, c_bool, c_char_p, c_double, c_int64, c_size_t, c_uint64, c_void_p

import torch

NCCL_ALL_REDUCE = "_Z40ncclDevKernel_AllReduce_Sum_bf16_RING_LL24ncclDevKernelArgsStorageILm4096EE"
POOL_LIMIT = 2  # CUPTI's attribute
COUNTS = ("device_syncs", "stream_syncs", "event_syncs", "events")  # all so far

library = ctypes.CDLL("libcupti.so.13", os.RTLD_NOLOAD)
library.simPlant.argtypes, library.simPlant.restype = (c_char_p, c_double), c_bool
library.simLaunch.argtypes = (c_char_p, c_int64, c_int64, c_void_p, c_void_p)
library.simJoin.restype = c_void_p
library.simNow.restype = c_int64
library.simEnabledKinds.restype = c_uint64


class Truth(ctypes.Structure):
    """Sums over the work with one label. An early start adds to none of them."""

    _fields_ = (
        ("start_ns", c_int64),  # on the clock of now_ns
        ("end_ns", c_int64),
        ("compute_ns", c_int64),  # all but collectives
        ("transfer_ns", c_int64),
        ("wait_ns", c_int64),  # in collectives, for the last rank to arrive
        ("kernels", c_int64),
        ("traced_kernels", c_int64),
    )


def plant(**settings):
    for name, value in settings.items():
        if not library.simPlant(name.encode(), value):
            raise KeyError(f"the simulator has no setting {name}")


def stop_clock():
    """From now on, time passes only in `sleep` and in waits for the device, so figures are exact.

    It lasts for the process's life, and suits no process that has collectives with another.
    """
    library.simStopClock()


def now_ns():
    """It is time.monotonic_ns until the clock is stopped."""
    return library.simNow()


def sleep(ms):
    library.simSleep(c_int64(round(ms * 10**6)))


def join(name, rank, ranks):
    """A group for collectives, once all its ranks have asked for it. A name serves once."""
    return library.simJoin(name.encode(), rank, ranks)


def mangled(name):
    """A name such as `a::b` becomes the symbol of `a::b()`. A symbol stays as it is."""
    if name.startswith("_Z"):
        return name
    parts = "".join(f"{len(part)}{part}" for part in name.split("::"))
    return f"_ZN{parts}Ev" if "::" in name else f"_Z{parts}v"


def launch(name, us, early_us=0, group=None):
    """Launches a kernel on torch's current stream, or adds it to the capture.

    With `early_us` it starts up to that long before the kernel ahead of it has ended, though not
    before that has started, and ends no sooner for it: programmatic dependent launch.
    With a `group` it is a collective, and `us` is its transfer time.
    """
    stream = torch.cuda.current_stream().cuda_stream
    times_ns = round(us * 1000), round(early_us * 1000)
    if error := library.simLaunch(mangled(name).encode(), *times_ns, group, stream):
        raise RuntimeError(f"launching {name} gave CUDA error {error}")


def label(number):
    """Work that is launched from now on adds to this number's truth; with 0, to none."""
    library.simLabel(c_int64(number))


def take_truth(number):
    """Gives and forgets a label's sums. Call it once that work is done."""
    truth = Truth()
    library.simTakeTruth(c_int64(number), byref(truth))
    return truth


def state():
    """What is turned on in CUPTI, and how often this process has waited for the device."""
    callbacks, kinds = library.simEnabledCallbacks(), library.simEnabledKinds()
    pool_limit, counts = c_size_t(), (c_int64 * len(COUNTS))()
    library.cuptiActivityGetAttribute(POOL_LIMIT, byref(c_size_t(8)), byref(pool_limit))
    library.simCounts(counts)
    return {
        "subscribed": callbacks >= 0,
        "callbacks": max(callbacks, 0),
        "kinds": [kind for kind in range(64) if kinds >> kind & 1],
        "pool_limit": pool_limit.value,
        "held_buffers": library.simHeldBuffers(),
        "windows": library.simWindows(),  # how often kernel records were turned on
        **dict(zip(COUNTS, counts, strict=True)),
    }
