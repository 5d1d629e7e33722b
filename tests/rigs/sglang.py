"""SGLang on a CPU: SmolLM2-135M, with a stand-in for its kernel package."""

from __future__ import annotations

import os
import shutil

from tests.rigs.base import (
    HOST,
    PASSAGE,
    SLOTS,
    Counts,
    Reply,
    Step,
    TorchEngine,
    options,
    post,
)

OVERLAP = "-overlap"  # after a method: run the overlap scheduler
MOST_REPLICAS = 2  # or pipeline stages: each rank of each needs its own entry of cores
ALGORITHMS = {"draft": "STANDALONE", "eagle": "EAGLE", "eagle3": "EAGLE3", "mtp": "NEXTN"}
RENDEZVOUS = "SGLANG_DISTRIBUTED_INIT_METHOD_OVERRIDE"  # two launchers of one server share it


class Sglang(TorchEngine):
    name = "sglang"
    versions = ("1.0.1", "0.5.23")
    tiny_methods = ("eagle", "mtp")
    methods = ("none", "ngram", "draft", "eagle3", *tiny_methods)
    methods += tuple(method + OVERLAP for method in methods)
    layers = 30

    def steps(self) -> list[Step]:
        files = [self.kit / "torchvision_without_ops.pth"]
        files += sorted(self.kit.glob("sgl_kernel/*.py"))

        def copy() -> None:
            (site,) = self.venv.glob("lib/python*/site-packages")
            (site / "sgl_kernel").mkdir(exist_ok=True)
            for file in files:
                shutil.copyfile(file, site / file.relative_to(self.kit))

        tiny = self.tiny_models_step("LlamaForCausalLMEagle")
        stand_ins = Step("stand-ins", self.venv, files, copy)
        return [self.packages_step(), stand_ins, self.models_step(PASSAGE), tiny]

    def environment(self, tp: int) -> dict[str, str]:
        cpus = sorted(os.sched_getaffinity(0))
        # torch's TCP rendezvous listens on every interface, so meet in a file instead.
        rendezvous = self.home / "home" / f"rendezvous-{os.getpid()}"
        rendezvous.unlink(missing_ok=True)
        return {
            "SGLANG_USE_CPU_ENGINE": "1",
            "SGLANG_CPU_OMP_THREADS_BIND": "|".join(
                str(cpus[rank % len(cpus)]) for rank in range(tp * MOST_REPLICAS)
            ),
            RENDEZVOUS: os.environ.get(RENDEZVOUS, f"file://{rendezvous}"),
            "SGLANG_HOST_IP": HOST,
            "HOST_IP": HOST,
            "TORCHDYNAMO_DISABLE": "1",
        }

    def command(self, method: str, tp: int, k: int, port: int) -> list[str]:
        words = [str(self.python), "-m", "sglang.launch_server", "--disable-overlap-schedule"]
        if method.endswith(OVERLAP):
            method = method.removesuffix(OVERLAP)
            words = [str(self.python), "-P", str(self.kit / "overlap.py")]
        words += options(
            host=HOST,
            port=port,
            model_path=self.target(method),
            tp_size=tp,
            device="cpu",
            dtype="float32",
            context_length=1024,
            max_total_tokens=1024 * SLOTS,
            max_running_requests=SLOTS,
            grammar_backend="none",
            enable_metrics=True,
            # Only intel_amx can verify on a CPU. As the general backend it is dropped
            # on hosts without AMX; named per phase it stays, and calls sgl_kernel.
            attention_backend="torch_native",
            prefill_attention_backend="intel_amx",
            decode_attention_backend="intel_amx",
            speculative_draft_attention_backend="intel_amx",
        )
        if method == "ngram":
            words += options(
                speculative_algorithm="NGRAM",
                speculative_num_draft_tokens=k + 1,
                speculative_ngram_max_bfs_breadth=1,
                speculative_ngram_capacity=100_000,
            )
        elif method != "none":
            drafters = self.tiny_models if method in self.tiny_methods else self.models
            words += options(
                speculative_algorithm=ALGORITHMS[method],
                speculative_draft_model_path=drafters / method,
                speculative_num_steps=k,
                speculative_num_draft_tokens=k + 1,
                speculative_eagle_topk=1,
            )
        return words

    def generate(self, port: int, prompt: str, tokens: int) -> Reply:
        params = {"max_new_tokens": tokens, "temperature": 0, "ignore_eos": True}
        reply = post(port, "/generate", text=prompt, sampling_params=params)
        info = reply["meta_info"]
        counts = Counts(
            info["completion_tokens"],
            info.get("spec_num_proposed_drafts", 0),
            info.get("spec_num_correct_drafts", 0),
        )
        return Reply(reply["text"], counts)
