"""The causes that need an engine's own scheduler or cache."""

from specprof.samples.traffic import COPY_PROMPTS, OPEN_PROMPTS
from tests.rigs.base import SLOTS
from tests.support import cli
from tests.support.rig import running_rig

ARMED = ("recording", "armed")
NGRAM_MOD = (
    *("--spec-type", "ngram-mod", "--spec-ngram-mod-n-match", "6"),
    *("--spec-ngram-mod-n-min", "2", "--spec-ngram-mod-n-max", "6"),
)


def lost_capacity(folder, generator):
    """vLLM with room for one or two requests, where the plain server has room for four."""
    prompts = [*COPY_PROMPTS, *OPEN_PROMPTS]

    def record(name, method, slots):
        flags, path = ("--max-num-seqs", str(slots)), folder / name
        with running_rig("vllm", "0.33.0", method, 1, flags, folder / "log") as rig:
            rig.load(prompts[:2], tokens=8, concurrency=2)
            with cli.attached(rig.pid, path, until=ARMED):
                rig.load(prompts, tokens=32, concurrency=len(prompts))
        return path

    plain = record("plain", "none", SLOTS)
    for slots in (1, 2):
        generator.shuffle(prompts)
        yield ("capacity",), cli.report(record(f"run{slots}", "ngram", slots), "--baseline", plain)


def cold_cache(folder, generator):
    """A new llama.cpp server gets some prompts, and then the same ones again."""
    for name in ("first", "second"):
        prompts, path = generator.sample(OPEN_PROMPTS, 5), folder / name
        with (
            running_rig("llamacpp", "9222", "none", 1, NGRAM_MOD, folder / "log") as rig,
            cli.attached(rig.pid, path, until=ARMED),
        ):
            rig.load(prompts * 2, tokens=40)
        yield ("cold-cache",), cli.report(path)
