"""Which message sizes `linkbench` measures, and what their latencies say."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from specprof.analysis.link.latency import step_tokens
from specprof.errors import SpecprofError
from specprof.model.link import LinkMeasurement
from specprof.model.shape import dimension
from specprof.recording.reader import Recording

DEFAULTS = {"hidden_size": 4096, "activation_bytes": 2, "batch": 1, "draft_length": 3}
SMALLEST_BYTES, USUAL_LARGEST_BYTES, LARGEST_BYTES = 2**10, 2**22, 2**28
# A cliff is a rise that is both large and steeper than the rise in size, which bandwidth explains.
CLIFF_RISE, CLIFF_STEEPNESS = 1.5, 1.25
NOISY_SPREAD = 1.5  # from the lower quartile to the upper


@dataclass(frozen=True)
class StepShape:
    hidden_size: int
    activation_bytes: int
    batch: int
    verify_tokens: int
    assumed: tuple[str, ...]  # those of DEFAULTS that nobody gave
    most_tokens: int = 0  # in any decode step of a recording

    def bytes_of(self, tokens: int) -> int:
        return tokens * self.hidden_size * self.activation_bytes

    @property
    def plain_bytes(self) -> int:
        return self.bytes_of(self.batch)

    @property
    def verify_bytes(self) -> int:
        return self.bytes_of(self.verify_tokens)


class Cliff(NamedTuple):
    from_bytes: int
    to_bytes: int
    rise: float


@dataclass(frozen=True)
class LinkBench:
    measured: LinkMeasurement
    shape: StepShape

    @property
    def verify_to_plain(self) -> float:
        latency_us = self.measured.table.latency_us
        return latency_us[self.shape.verify_bytes] / latency_us[self.shape.plain_bytes]

    @property
    def is_noisy(self) -> bool:
        sizes = (self.shape.plain_bytes, self.shape.verify_bytes)
        quartiles_us = (self.measured.quartiles_us[size] for size in sizes)
        return any(high > NOISY_SPREAD * low for low, high in quartiles_us)

    @property
    def cliffs(self) -> list[Cliff]:
        """Between the sizes of a plain step and of a verify step, and clear of the noise."""
        latency_us, shape = self.measured.table.latency_us, self.shape
        quartiles_us = self.measured.quartiles_us
        between = [s for s in sorted(latency_us) if shape.plain_bytes <= s <= shape.verify_bytes]
        rises = [Cliff(a, b, latency_us[b] / latency_us[a]) for a, b in pairwise(between)]
        return [
            cliff
            for cliff in rises
            if cliff.rise >= max(CLIFF_RISE, CLIFF_STEEPNESS * cliff.to_bytes / cliff.from_bytes)
            and quartiles_us[cliff.to_bytes][0] > quartiles_us[cliff.from_bytes][1]
        ]


def step_shape(given: dict[str, int | None], recording: Recording | None = None) -> StepShape:
    """What was given comes first, then what the recording shows, then DEFAULTS."""
    chosen = {name: value for name, value in given.items() if value is not None}
    seen = {} if recording is None else _seen_in(recording)
    known = seen | chosen
    values = DEFAULTS | known
    if recording is not None and "hidden_size" not in known:
        raise SpecprofError(
            f"{recording.path} does not tell the model's hidden size. Add --hidden-size N."
        )
    verify_tokens = values["batch"] * (1 + values["draft_length"])
    if not {"batch", "draft_length"} & set(chosen):
        verify_tokens = seen.get("verify_tokens", verify_tokens)
    shape = StepShape(
        values["hidden_size"],
        values["activation_bytes"],
        values["batch"],
        verify_tokens,
        tuple(name for name in DEFAULTS if name not in known),
        seen.get("most_tokens", 0),
    )
    if shape.verify_bytes > LARGEST_BYTES:
        raise SpecprofError(
            f"a verify step of that shape all-reduces {shape.verify_bytes:,} bytes, and linkbench "
            f"stops at {LARGEST_BYTES:,}. Lower --batch, --draft-length or --hidden-size."
        )
    return shape


def sizes_to_measure(shape: StepShape) -> list[int]:
    """Powers of two that cover every step, and the two steps' own sizes."""
    least = min(SMALLEST_BYTES, shape.bytes_of(1))
    most = max(USUAL_LARGEST_BYTES, shape.verify_bytes, shape.bytes_of(shape.most_tokens))
    powers = (2**power for power in range(LARGEST_BYTES.bit_length()))
    covering = {size for size in powers if least / 2 < size < 2 * most}
    return sorted(covering | {shape.plain_bytes, shape.verify_bytes})


def _seen_in(recording: Recording) -> dict[str, int]:
    seen = {
        name: value
        for name in ("hidden_size", "activation_bytes")
        if (value := dimension(recording.facts.settings.get(name)))
    }
    steps = recording.steps
    decode = steps[(steps["kind"] == "decode") & (steps["batch"] > 0)]
    if decode.empty:
        return seen
    drafting = decode[decode["drafted"] > 0]
    typical = drafting if len(drafting) else decode
    batch = seen["batch"] = int(typical["batch"].quantile(0.5, interpolation="higher"))
    seen["most_tokens"] = int(step_tokens(decode).max())
    if len(drafting):
        tokens = step_tokens(drafting[drafting["batch"] == batch])
        seen["verify_tokens"] = max(int(tokens.quantile(0.5, interpolation="higher")), batch)
        seen["draft_length"] = max(round(seen["verify_tokens"] / batch) - 1, 1)
    return seen
