"""vLLM on a CPU: GPT-2, drafted by lookups or DistilGPT-2, and tiny targets with heads."""

from __future__ import annotations

import hashlib
import json
import os
import re
import sysconfig
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import ClassVar

from tests.rigs.base import (
    HOST,
    SLOTS,
    Counts,
    Reply,
    RigError,
    Step,
    TorchEngine,
    options,
    post,
    request,
    run,
)

COMPILED = "-compiled"  # after a method: run under torch.compile


class Vllm(TorchEngine):
    name = "vllm"
    versions = ("0.33.0", "0.35.0")
    tiny_methods = ("tiny", "eagle", "eagle3", "mtp")  # the first is their target, with no head
    methods = ("none", "ngram", "suffix", "draft", *tiny_methods)
    methods += tuple(method + COMPILED for method in methods)
    layers = 12
    source_sha256: ClassVar = {
        "0.33.0": "f4c33c2503d52bb411146afa9618a4f48bed68912f617e6803ac8d76e4c74112",
        "0.35.0": "758a8282ddf63ef398bed8a94f4721f7030c97b87a9224ff3fae7039d83a538a",
    }

    @property
    def v2_runner(self) -> bool:
        return self.version != "0.33.0"

    @property
    def lock(self) -> Path:
        return self.kit / "v2/requirements.txt" if self.v2_runner else super().lock

    def check_host(self) -> None:
        super().check_host()
        if "avx2" not in Path("/proc/cpuinfo").read_text().split():
            raise RigError("the vllm rig needs a CPU with AVX2.")
        if not Path(sysconfig.get_path("include"), "Python.h").exists():
            raise RigError("the vllm rig needs this Python's C headers (python3-dev).")

    def steps(self) -> list[Step]:
        inputs = [self.kit / "build_ext.py"]
        tiny = self.tiny_models_step("LlamaForCausalLM")
        extension = Step("extension", self.venv, inputs, self.build_extension)
        return [self.packages_step(), self.models_step(), tiny, extension]

    def build_extension(self) -> None:
        if not self.v2_runner:  # a CUDA build of torch brings the GPU triton with it
            run(self.python, "-m", "pip", "uninstall", "-qq", "--yes", "triton")
        with tempfile.TemporaryDirectory(dir=self.home) as work:
            # pip download would first install the archive's build requirements.
            fetch = options(no_binary=True, link_only=True, download=work)
            run(self.python, "-m", "unearth", f"vllm=={self.version}", *fetch)
            source = f"vllm-{self.version}"
            archive = Path(work, f"{source}.tar.gz")
            checksum = hashlib.sha256(archive.read_bytes()).hexdigest()
            if checksum != self.source_sha256[self.version]:
                raise RigError(f"{archive.name} does not have the pinned checksum.")
            run("tar", "-xzf", archive, "-C", work, f"{source}/csrc")
            run(self.python, self.kit / "build_ext.py", Path(work, source))

    def environment(self, tp: int) -> dict[str, str]:
        search_path = [os.environ.get("PYTHONPATH"), str(self.kit / "v2")]
        interpreted_triton = {
            "TRITON_INTERPRET": "1",
            "CUDA_VISIBLE_DEVICES": "",  # vLLM then accepts a Triton with no driver
            "PYTHONPATH": os.pathsep.join(filter(None, search_path)),
        }
        return (interpreted_triton if self.v2_runner else {}) | {
            "VLLM_TARGET_DEVICE": "cpu",
            "VLLM_CPU_KVCACHE_SPACE": "1",
            # Being set at all, it lets data-parallel replicas share a memory node.
            "VLLM_CPU_SIM_MULTI_NUMA": "0",
            "VLLM_CPU_OMP_THREADS_BIND": "nobind",
            "NUMBA_NUM_THREADS": "1",  # or the n-gram proposer also gives torch every core
            "VLLM_NO_USAGE_STATS": "1",  # and with them, its cloud detection
            "RAY_USAGE_STATS_ENABLED": "0",
            "VLLM_HOST_IP": HOST,
            "VLLM_LOOPBACK_IP": HOST,
        }

    def command(self, method: str, tp: int, k: int, port: int) -> list[str]:
        words = [str(self.venv / "bin/vllm"), "serve", str(self.target(method))]
        words += options(
            host=HOST,
            port=port,
            served_model_name="target",
            tensor_parallel_size=tp,
            dtype="float32",
            max_model_len=1024,
            max_num_batched_tokens=1024,
            max_num_seqs=SLOTS,
        )
        if method.endswith(COMPILED):
            method = method.removesuffix(COMPILED)
        else:
            words += options(enforce_eager=True)
        configs: dict[str, dict[str, object]] = {
            "ngram": {
                "method": "ngram",
                "prompt_lookup_min": 2,
                "prompt_lookup_max": 4,
            },
            "draft": {"method": "draft_model", "model": str(self.models / "draft")},
            "suffix": {"method": "suffix"},
            "eagle": {"method": "eagle", "model": str(self.tiny_models / "eagle")},
            "eagle3": {"method": "eagle3", "model": str(self.tiny_models / "eagle3")},
            "mtp": {"method": "mtp"},
        }
        if method in configs:
            config = configs[method] | {"num_speculative_tokens": k}
            words += options(speculative_config=json.dumps(config))
        return words

    def generate(self, port: int, prompt: str, tokens: int) -> Reply:
        body = {"max_tokens": tokens, "temperature": 0, "ignore_eos": True}
        reply = post(port, "/v1/completions", prompt=prompt, **body)
        return Reply(reply["choices"][0]["text"], Counts(reply["usage"]["completion_tokens"], 0, 0))

    def counters(self, port: int) -> Counts:
        text = request(port, "/metrics")

        def total(name: str) -> int:
            values = re.findall(rf"(?m)^vllm:{name}_tokens_total\{{.*\}} (\S+)$", text)
            return round(sum(map(float, values)))

        names = ("generation", "spec_decode_num_draft", "spec_decode_num_accepted")
        return Counts(*map(total, names))

    def measure(self, port: int, send: Callable[[], Counts]) -> Counts:
        before = self.counters(port)
        tokens = send().tokens
        for _ in range(50):  # the counters can trail the last reply
            after = self.counters(port)
            if after.tokens - before.tokens >= tokens:
                drafted = after.drafted - before.drafted
                return Counts(tokens, drafted, after.accepted - before.accepted)
            time.sleep(0.1)
        raise RigError("vLLM's /metrics did not count this load.")
