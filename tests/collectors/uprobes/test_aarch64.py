"""Where probes go in aarch64 code. This needs no such machine."""

import struct
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from specprof.collectors.uprobes.binary import MALFORMED, Symbol
from specprof.collectors.uprobes.cpus import function_in

WORDS = {
    "bti c": 0xD503245F,
    "paciasp": 0xD503233F,
    "autiasp": 0xD50323BF,
    "autia1716": 0xD503219F,
    "stp x29, x30, [sp, #-16]!": 0xA9BF7BFD,
    "ldp x29, x30, [sp], #16": 0xA8C17BFD,
    "ldr x0, [sp, #8]": 0xF94007E0,
    "mov w0, #1": 0x52800020,
    "ret": 0xD65F03C0,
    "retaa": 0xD65F0BFF,
    "svc #0": 0xD4000001,
    "ldr w0, .+8": 0x18000040,
    "ldaxr w1, [x0]": 0x885FFC01,
    "stlxr w2, w1, [x0]": 0x8802FC01,
    "cbz x0, .+8": 0xB4000040,
    "cbnz x0, .-4": 0xB5FFFFE0,
    "b .+0x100": 0x14000040,
    "bl .+0x100": 0x94000040,
    "adrp x16, .+0x1000": 0xB0000010,
    "ldr x17, [x16, #24]": 0xF9400E11,
    "add x16, x16, #24": 0x91006210,
    "br x17": 0xD61F0220,
    "blr x17": 0xD63F0220,
    "unknown": 0xFFFFFFFF,
}
START, STUB_AT, SLOT = 0x4000, 0x100, 0x5018
PUSH, POP = "stp x29, x30, [sp, #-16]!", "ldp x29, x30, [sp], #16"
LOAD_SLOT = ["adrp x16, .+0x1000", "ldr x17, [x16, #24]"]
STUB = [*LOAD_SLOT, "add x16, x16, #24", "br x17"]


def function(*lines, stub=STUB):
    """With a link stub for `callee`, which a branch from its first instruction reaches."""
    body, link = (
        b"".join(struct.pack("<I", WORDS.get(line, line)) for line in part)
        for part in (lines, stub)
    )
    code = body.ljust(STUB_AT, b"\0") + link.ljust(64, b"\0")
    binary = SimpleNamespace(
        machine="EM_AARCH64",
        functions={"f": Symbol(START, len(body))},
        imports={SLOT: "callee"},
        code=lambda address, size: code[address - START :][:size],
    )
    return function_in(binary, "f")


def positions(addresses):
    return [(address - START) // 4 for address in addresses]


@pytest.mark.parametrize(
    ("lines", "position"),
    [
        ([PUSH, POP, "ret"], 0),
        (["paciasp", PUSH, POP, "autiasp", "ret"], 1),
        (["bti c", "ret"], 1),
        (["bti c", "mov w0, #1", "cbnz x0, .-4", "ret"], 0),  # the next one is in a loop
    ],
)
def test_the_entry_is_hit_once_before_anything_changes(lines, position):
    assert positions([function(*lines).entry()]) == [position]


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["cbz x0, .+8", "ret", "unknown", "autiasp", "ret"], [1, 4]),
        (["cbz x0, .+8", "b .+0x100", "ret"], [2]),  # a tail call has no result yet
        (["paciasp", PUSH, POP, "retaa"], [2]),
    ],
)
def test_returns(lines, expected):
    assert positions(function(*lines).returns()) == expected


@pytest.mark.parametrize(
    "lines",
    [
        ["mov w0, #1", "retaa"],
        ["ldr x0, [sp, #8]", "retaa"],
        ["cbz x0, .+8", POP, "retaa"],
        ["ldr w0, .+8", "ret", "ret"],  # the last is a constant
    ],
)
def test_returns_that_cannot_be_seen_with_their_result_are_refused(lines):
    with pytest.raises(ValueError, match=r"retaa|data"):
        function(*lines).returns()


@pytest.mark.parametrize(
    "lines", [["svc #0"], ["unknown"], ["ldaxr w1, [x0]"], ["mov w0, #1", "cbnz x0, .-4"]]
)
def test_entries_that_cannot_be_probed_are_refused(lines):
    with pytest.raises(ValueError, match=r"safely|loop"):
        function(*lines, "ret").entry()


@pytest.mark.parametrize("stub", [STUB, ["bti c", *STUB[:-1], "autia1716", "br x17"]])
def test_a_call_through_a_link_stub_is_probed_at_the_next_branch(stub):
    caller = function("bl .+0x100", "mov w0, #1", "cbz x0, .+8", "ret", "ret", stub=stub)
    assert positions(caller.after_calls_to("callee")) == [2]
    assert caller.after_calls_to("another") == []


def test_a_call_without_a_stub():
    assert positions(function(*LOAD_SLOT, "blr x17", POP, "ret").after_calls_to("callee")) == [3]
    assert function(LOAD_SLOT[1], "blr x17", POP, "ret").after_calls_to("callee") == []


def test_no_probe_goes_into_an_atomic_loop():
    atomic = ["ldaxr w1, [x0]", "cbz x0, .+8", "stlxr w2, w1, [x0]"]
    caller = function("bl .+0x100", "mov w0, #1", *atomic, "ret")
    assert positions(caller.after_calls_to("callee")) == [1]
    assert positions(caller.returns()) == [5]


@given(st.lists(st.sampled_from(list(WORDS)) | st.integers(0, 2**32 - 1), min_size=1, max_size=30))
def test_any_code_gives_sites_inside_it_or_is_malformed(lines):
    try:
        found = function(*lines)
        sites = [found.entry(), *found.returns(), *found.after_calls_to("callee")]
    except MALFORMED:
        return
    assert set(sites) <= set(range(START, START + 4 * len(lines), 4))
