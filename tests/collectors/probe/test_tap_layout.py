"""Every number that the tap knows of CUPTI, against NVIDIA's headers of each release."""

import re
import subprocess

import pytest

from specprof.collectors.probe.tap import cupti
from tests.support.cupti import KERNEL_BYTES, LAYOUT, FedTap, Work, nvidias_walker, published

pytestmark = pytest.mark.slow
RELEASES = [
    *(f"nvidia-cuda-cupti-cu12==12.{minor}.*" for minor in (0, 1, 2, 3, 4, 5, 6, 8, 9)),
    "nvidia-cuda-cupti==13.0.48",
    "nvidia-cuda-cupti==13.0.85",
    *(f"nvidia-cuda-cupti==13.{minor}.*" for minor in (1, 2, 3, 4, 5)),
    "nvidia-cuda-cupti",  # the newest
]
RECORDS = {"KERNEL": "Kernel", "COPY": "Memcpy", "FILL": "Memset"}
FIELDS = {"STREAM": ("streamId", 4), "CORRELATION": ("correlationId", 4), "GRAPH": ("graphId", 4)}
SHARED_FIELDS = {"KIND": ("kind", 4), "START": ("start", 8), "END": ("end", 8)}
CONSTANTS = {
    "CUPTI_CB_DOMAIN_DRIVER_API": (LAYOUT["DOMAIN_DRIVER"], cupti.DRIVER),
    "CUPTI_CB_DOMAIN_RUNTIME_API": (LAYOUT["DOMAIN_RUNTIME"], cupti.RUNTIME),
    "CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL": (LAYOUT["KIND_KERNEL"], cupti.KERNELS),
    "CUPTI_ACTIVITY_KIND_MEMCPY": (LAYOUT["KIND_COPY"], cupti.COPIES),
    "CUPTI_ACTIVITY_KIND_MEMSET": (LAYOUT["KIND_FILL"], cupti.FILLS),
    "CUPTI_ACTIVITY_ATTR_DEVICE_BUFFER_POOL_LIMIT": (cupti.POOL_LIMIT,),
    "CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED": (cupti.ALREADY_SUBSCRIBED,),
}


def claims(folder, layout):
    """As C expressions."""
    activity = (folder / "cupti_activity.h").read_text()
    places = [("CUpti_CallbackData", "correlationId", 4, "CALLBACK_CORRELATION")]
    for ours, theirs in RECORDS.items():
        newest = max(map(int, re.findall(rf"}} CUpti_Activity{theirs}(\d+);", activity)))
        record = f"CUpti_Activity{theirs}{newest}"
        places += [(record, *field, f"{ours}_{name}") for name, field in FIELDS.items()]
        places += [(record, *field, f"RECORD_{name}") for name, field in SHARED_FIELDS.items()]
        if ours == "KERNEL":
            places.append((record, "name", 8, "KERNEL_NAME"))
    for record, field, size_bytes, ours in places:
        yield f"offsetof({record}, {field}) == {layout[ours]}"
        yield f"sizeof((({record} *)0)->{field}) == {size_bytes}"
    for name, numbers in CONSTANTS.items():
        yield from (f"{name} == {number}" for number in numbers)


def published_launches(folder):
    found = {cupti.DRIVER: {}, cupti.RUNTIME: {}}
    for domain, word in ((cupti.DRIVER, "driver"), (cupti.RUNTIME, "runtime")):
        text = (folder / f"cupti_{word}_cbid.h").read_text()
        for name, number in re.findall(r"CBID_(\w+?)(?:_ptsz)?(?:_v\d{4,})? *= *(\d+)", text):
            found[domain][name] = (*found[domain].get(name, ()), int(number))
    return found


def compiler_errors(release, layout=LAYOUT):
    folder = published(release, "*.h")
    runtime = "nvidia-cuda-runtime-cu12==12.9.*" if "cu12" in release else "nvidia-cuda-runtime"
    others = (published(runtime, "*.h"), published("nvidia-cuda-crt", "*.h"))
    lines = ["#include <stddef.h>", "#include <cupti_activity.h>"]
    lines += [f'_Static_assert({claim}, "{claim}");' for claim in claims(folder, layout)]
    command = ["cc", "-fsyntax-only", "-xc", "-", *(f"-I{each}" for each in (folder, *others))]
    result = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True)
    return result.stderr if result.returncode else ""


@pytest.mark.parametrize("release", RELEASES)
def test_records_and_numbers_are_where_the_tap_expects(release):
    assert not compiler_errors(release)
    theirs = published_launches(published(release, "*.h"))
    for domain, launches in cupti.LAUNCHES.items():
        for name, numbers in launches.items():
            is_known = "cu12" not in release or name != "__cudaLaunchKernel"
            assert theirs[domain].get(name) == (numbers if is_known else None), name


def test_a_wrong_offset_would_be_noticed():
    assert "graphId) == 160" in compiler_errors(RELEASES[-1], LAYOUT | {"KERNEL_GRAPH": 160})


def test_the_versions_that_are_refused_are_those_before_the_update_that_mended_them():
    def version(release):
        text = (published(release, "*.h") / "cupti_version.h").read_text()
        return int(re.search(r"#define CUPTI_API_VERSION (\d+)", text)[1])

    assert version("nvidia-cuda-cupti==13.0.48") < cupti.OLDEST_VERSION
    assert version("nvidia-cuda-cupti==13.0.85") == cupti.OLDEST_VERSION
    assert version(RELEASES[-1]) // 10000 == cupti.NEWEST_MAJOR


def test_nvidias_own_walker_leads_the_tap_through_a_buffer():
    fed = FedTap(nvidias_walker())
    count = 2**20 // KERNEL_BYTES  # which takes three buffers
    fed.feed([Work("gemm", 1000 * n + 1, 1000 * n + 901, 5) for n in range(count)])
    header = fed.sums([4, 4, 5, 5]).header
    assert (header["kernels"], header["kernel_ns"]) == (count, 900 * count)
