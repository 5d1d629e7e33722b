"""`sglang.launch_server` with the overlap scheduler left on, as on a GPU.

SGLang turns it off for speculation on a CPU. Each rank imports this file again as it starts.
"""

import runpy

from sglang.srt.arg_groups import speculative_hook
from sglang.srt.managers import overlap_utils


def gather_rows(rows, *buffers):
    """Stands in for the one Triton kernel on the overlap path."""
    return tuple(None if buffer is None else buffer[rows] for buffer in buffers)


speculative_hook._disable_overlap_schedule_for_cpu = lambda server_args: None
overlap_utils.gather_spec_extras = gather_rows

if __name__ == "__main__":
    runpy.run_module("sglang.launch_server", run_name="__main__")
