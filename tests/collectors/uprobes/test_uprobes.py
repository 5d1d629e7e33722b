"""Uprobes on a small native program, and ELF files that cannot be trusted."""

import shutil
import subprocess
from contextlib import closing, suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from specprof.collectors import architectures
from specprof.collectors.uprobes.binary import MALFORMED, Binary
from specprof.collectors.uprobes.cpus import function_in
from specprof.collectors.uprobes.perf import Site, Uprobes
from tests.support.llamacpp import needs_uprobes

pytestmark = [
    needs_uprobes,
    pytest.mark.skipif(not shutil.which("g++"), reason="needs g++"),
    pytest.mark.process,
]

SOURCE = r"""
extern "C" {
int scanf(const char *, ...), dprintf(int, const char *, ...), getppid();
struct Batch { int tokens; void *rest[6]; };

__attribute__((noipa)) int t_work(int number, Batch batch) {
    if (number % 3 == 2) throw number;
    return getppid() ? number + batch.tokens : 0;
}
int main() {
    for (int calls; scanf("%d", &calls) == 1;) {
        long sum = 0;
        for (int n = 0; n < calls; n++) try { sum += t_work(n, {100}); } catch (int) {}
        dprintf(1, "%ld\n", sum);
    }
}
}
#define FUNCTION(name, code) asm(".text; .type " name ",@function;" name ":" code \
                                 ";.size " name ",.-" name);
#ifdef __x86_64__
FUNCTION("t_hides_a_ret", "mov $0xc3c3c3c3, %eax; ret")
FUNCTION("t_jumps_into_an_instruction", "jmp 1f+1; 1: mov $0xc3c3c3c3, %eax; ret")
FUNCTION("t_holds_data", "ret; .byte 0x06; ret")
FUNCTION("t_starts_with_a_vector", "vzeroupper; ret")
#endif
"""
FLAGS = ["-fno-plt", "-fcf-protection=full"]
if architectures.is_aarch64():  # from Armv8.3 on, a function returns with `retaa`
    FLAGS[1:] = ["-mbranch-protection=standard", "-mbranch-protection=standard -march=armv8.3-a"]


def opened(file):
    return Binary(file, 0, (b"t_", b"getppid"))


@pytest.fixture(scope="module", params=FLAGS)
def program(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("native") / "program"
    command = ["g++", "-O2", *request.param.split(), "-x", "c++", "-", "-o", path]
    subprocess.run(command, input=SOURCE, text=True, check=True)
    return path


@pytest.fixture
def binary(program):
    with program.open("rb") as file:
        yield opened(file)


@pytest.fixture
def process(program):
    with subprocess.Popen(program, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        yield process


def work(process, calls):
    process.stdin.write(b"%d\n" % calls)
    process.stdin.flush()
    return int(process.stdout.readline())


def test_arguments_and_results_are_seen_and_exceptions_pass(binary, process):
    function = function_in(binary, "t_work")
    (after_call,) = function.after_calls_to("getppid")
    sites = [Site(binary, at) for at in (function.entry(), after_call, *function.returns())]
    with closing(Uprobes(process.pid, sites)) as uprobes:
        assert work(process, 4) == 100 + 101 + 103
        hits, has_gap = uprobes.read()
    entries = [(hit.arguments[0], hit.stack_argument % 2**32) for hit in hits if hit.site == 0]
    assert entries == [(n, 100) for n in range(4)]
    assert [hit.result for hit in hits if hit.site > 1] == [100, 101, 103]
    assert sum(hit.site == 1 for hit in hits) == 3
    assert not has_gap


def test_a_full_ring_is_noticed_at_once_and_holds_up_nothing(binary, process):
    site = Site(binary, function_in(binary, "t_work").entry(), reads_stack_argument=False)
    with closing(Uprobes(process.pid, [site], ring_bytes=4096)) as uprobes:
        work(process, 1000)
        hits, has_gap = uprobes.read()
        assert (has_gap, uprobes.count(0)) == (True, 1000)
        assert [hit.ordinal for hit in hits] == list(range(1, len(hits) + 1))
        for done in range(1000, 3000, 10):  # several times round the ring, also with large pages
            work(process, 10)
            hits, has_gap = uprobes.read()
            assert [hit.ordinal for hit in hits] == list(range(done + 1, done + 11))
            assert not has_gap


@pytest.mark.skipif(architectures.is_aarch64(), reason="test_uprobes_aarch64.py has these cases")
def test_no_probe_goes_where_it_could_do_harm(binary):
    start = binary.functions["t_hides_a_ret"].address
    assert function_in(binary, "t_hides_a_ret").returns() == [start + 5]
    for name in ("t_jumps_into_an_instruction", "t_holds_data"):
        with pytest.raises(ValueError, match="with certainty"):
            function_in(binary, name)
    with pytest.raises(ValueError, match="vzeroupper"):
        function_in(binary, "t_starts_with_a_vector").entry()


@pytest.mark.slow
@given(data=st.data())
def test_a_corrupt_file_is_only_ever_malformed(program, data):
    content = bytearray(program.read_bytes())
    # The headers and tables are at the two ends.
    for at in data.draw(st.lists(st.integers(-4000, 1800), min_size=1, max_size=30)):
        content[at] = data.draw(st.sampled_from([0, 1, 0x7F, 0xFF]))
    path = program.with_name("corrupt")
    path.write_bytes(content)
    with path.open("rb") as file, suppress(*MALFORMED):
        function_in(opened(file), "t_work").after_calls_to("getppid")
