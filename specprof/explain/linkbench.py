"""What `linkbench` concludes from its latencies."""

from __future__ import annotations

from specprof.analysis.link.linkbench import DEFAULTS, LinkBench


def conclusions(bench: LinkBench) -> list[str]:
    shape = bench.shape
    lines = [f"A verify step's all-reduce takes {bench.verify_to_plain:.2f}x a plain step's."]
    lines += [
        f"Cliff: latency rises {cliff.rise:.1f}x from {cliff.from_bytes:,} to "
        f"{cliff.to_bytes:,} bytes."
        for cliff in bench.cliffs
    ]
    if not bench.cliffs:
        lines.append("No cliff was found between the two sizes.")
    elif bench.measured.table.device == "cuda":
        lines.append("Try a shorter draft, or run again with NCCL_PROTO=LL and compare.")
    if bench.is_noisy:
        lines.append("The rounds vary too much to trust that. Run it again on a quiet machine.")
    if bench.measured.table.ranks == 1:
        lines.append("With one rank nothing crosses a link: this only shows that linkbench runs.")
    if shape.assumed:
        options = " ".join(f"--{name.replace('_', '-')} {DEFAULTS[name]}" for name in shape.assumed)
        lines.append(f"Assumed: {options}")
        lines.append("Give your server's own values, or --like RECORDING.")
    return lines
