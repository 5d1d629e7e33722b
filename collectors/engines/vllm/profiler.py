"""vLLM's /start_profile, which is there only if the server was launched with a folder for it."""

from __future__ import annotations

from typing import Any

from specprof.collectors.endpoints.local_server import LocalServer
from specprof.collectors.endpoints.profiler import LEAN, Profiler
from specprof.collectors.endpoints.replies import text
from specprof.errors import SpecprofError

FLAG = """--profiler-config '{"profiler": "torch", "torch_profiler_dir": "DIR"}'"""


class VllmProfiler(Profiler):
    replica_in_name = r"dp\d+"
    front_end_in_name = "async_llm"

    def folder(self, server: LocalServer) -> str:
        flagged = text(server.options(), "profiler_config.torch_profiler_dir")
        path = flagged or server.environment.get("VLLM_TORCH_PROFILER_DIR")
        if not path or "://" in path:
            raise SpecprofError(
                f"vLLM needs a folder for its traces from the start: launch it with {FLAG}, "
                "or give --trace-dir if a file configures one"
            )
        return path

    def request(self, mark: str, folder: str | None) -> dict[str, Any]:
        return {"profile_prefix": mark, "max_iterations": self._steps, "profiler_kwargs": LEAN}

    def refusal(self, status: int) -> str:
        if status == 404:
            return f"vLLM has no /start_profile: launch it with {FLAG}"
        return super().refusal(status)

    def has_overrun(self, steps_seen: float) -> bool:
        """Older releases take no number of steps. One poll may predate the start."""
        return steps_seen > 2 * self._steps + 10
