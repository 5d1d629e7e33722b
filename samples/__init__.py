"""The recordings that come with specprof, `specprof demo`'s server, and an example of `--adapter`.

README.md here says how each recording was made. `launcher` starts `server`, and `traffic` keeps it
busy.
"""

from pathlib import Path

from specprof.errors import SpecprofError

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def sample_paths() -> dict[str, Path]:
    """By the verdict that each gets."""
    return {path.stem: path for path in sorted(Path(__file__).parent.glob("*.specprof"))}


def sample_path(name: str) -> Path:
    paths = sample_paths()
    if name not in paths:
        raise SpecprofError(f"no sample is named {name!r}. They are {', '.join(paths)}.")
    return paths[name]
