"""The recordings that come with specprof. README.md here says how each was made."""

from __future__ import annotations

from pathlib import Path

from specprof.errors import SpecprofError


def sample_paths() -> dict[str, Path]:
    """By the verdict that each gets."""
    return {path.stem: path for path in sorted(Path(__file__).parent.glob("*.specprof"))}


def sample_path(name: str) -> Path:
    paths = sample_paths()
    if name not in paths:
        raise SpecprofError(f"no sample is named {name!r}. They are {', '.join(paths)}.")
    return paths[name]
