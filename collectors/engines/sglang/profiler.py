"""SGLang's /start_profile, which stops by itself and can be told where to write."""

from __future__ import annotations

import time
from contextlib import suppress
from typing import Any

from specprof.collectors.endpoints.client import ADMIN_KEY, DENIED, NoReply
from specprof.collectors.endpoints.local_server import LocalServer
from specprof.collectors.endpoints.profiler import CALL_TIMEOUT_S, LEAN, Profiler
from specprof.collectors.engines.sglang.poller import server_info


class SglangProfiler(Profiler):
    replica_in_name = r"DP-\d+"
    stopped_statuses = (200, 400, 500)  # it takes it for an error if it has already stopped

    def folder(self, server: LocalServer) -> str:
        return server.environment.get("SGLANG_TORCH_PROFILER_DIR") or "/tmp"

    def request(self, mark: str, folder: str | None) -> dict[str, Any]:
        activities = ["CPU"] if self._facts.device == "cpu" else ["CPU", "GPU"]
        request = {"profile_id": mark, "num_steps": self._steps, "activities": activities, **LEAN}
        return request | {"output_dir": folder} if folder else request

    def refusal(self, status: int) -> str:
        if status in DENIED:
            fix = f"start SGLang with --admin-api-key, and set {ADMIN_KEY}"
            return f"/start_profile needs a key: {fix}"
        return super().refusal(status)

    def wait_until_stopped(self) -> bool:
        """The schedulers answer once every rank has written its trace."""
        if self._facts.replicas != 1:  # an idle one may not have had its steps
            return False
        deadline_s = time.monotonic() + CALL_TIMEOUT_S
        while time.monotonic() < deadline_s:
            asked_s = time.monotonic()
            with suppress(NoReply):
                if server_info(self._client)[0]:
                    return True
            if time.monotonic() - asked_s < 1:  # refused, and not busy
                break
        return False
