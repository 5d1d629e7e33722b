"""A made-up table in the form that nccl-tests prints."""

LATENCIES = {8192: 20.0, 16384: 22.5, 32768: 60.25, 4194304: 1250.0}


def nccl(ranks=4, listed=None, share=1, redop="sum", root=-1, factor=None, scale=1):
    lines = ["# nThread 1 nGpus 1 minBytes 8192 maxBytes 4194304 step: 2(factor)"]
    for rank in range(ranks if listed is None else listed):
        lines.append(f"#  Rank {rank:2} Group  0 Pid 77 on box device {rank} [0x01] Made Up")
    lines.append("#  size  count  type  redop  root  time  algbw  busbw  #wrong  time  algbw")
    for size, us in LATENCIES.items():
        algbw = size / (us * scale) / 1000
        busbw = algbw * (factor or 2 * (ranks - 1) / ranks)
        start = f"{size:12} {size // 4 // share:12}  float {redop:>6} {root:5}"
        half = f"{algbw:7.2f} {busbw:7.2f}      0"
        lines.append(f"{start} {us * scale:8.2f} {half} {us * scale + 0.1:8.2f} {half}")
    return "\n".join(lines) + "\n"
