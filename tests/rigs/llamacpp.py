"""llama.cpp from conda-forge: SmolLM2-360M, drafted by n-grams or SmolLM2-135M."""

from __future__ import annotations

import shutil
import tempfile

from tests.rigs.base import (
    CACHE,
    HOST,
    SLOTS,
    Counts,
    Engine,
    Reply,
    RigError,
    Step,
    options,
    post,
    require,
    run,
)


class LlamaCpp(Engine):
    name = "llamacpp"
    versions = ("9222", "8646", "7880", "7423")
    methods = ("none", "ngram", "draft")
    layers = 32

    def __init__(self, version: str | None) -> None:
        super().__init__(version)
        self.program = self.home / "conda/bin/llama-server"
        # It only converts the models, which all builds share.
        self.venv = CACHE / self.name / self.versions[0] / "venv"
        self.python = self.venv / "bin/python"

    def check_host(self) -> None:
        require("micromamba", "to install llama.cpp")

    def steps(self) -> list[Step]:
        prefix = self.home / "conda"
        package = f"llama.cpp={self.version}=cpu*"
        requirements = self.kit / "requirements.txt"

        def install_server() -> None:
            shutil.rmtree(prefix, ignore_errors=True)
            with tempfile.TemporaryDirectory(dir=self.home) as root:
                where = ("--root-prefix", root, "--prefix", prefix)
                run("micromamba", "create", "-qy", *where, "-c", "conda-forge", package)

        def install_converter() -> None:
            self.create_venv()
            self.pip_install("-r", requirements)

        return [
            Step("server", prefix, [package], install_server),
            Step("converter", self.venv, [requirements], install_converter),
            self.models_step(),
        ]

    def command(self, method: str, tp: int, k: int, port: int) -> list[str]:
        if tp != 1:
            raise RigError("llama.cpp has no tensor parallelism on a CPU.")
        words = [str(self.program)]
        words += options(
            host=HOST,
            port=port,
            model=self.models / "target.gguf",
            threads=1,
            ctx_size=1024 * SLOTS,
            parallel=SLOTS,
            cache_ram=0,
            metrics=True,
            no_webui=True,
            offline=True,
        )
        if self.version != "9222":
            return words + self._older_options(method, k)
        if method == "ngram":
            words += options(
                spec_type="ngram-simple",
                spec_ngram_simple_size_n=min(k, 3),  # drafts shorter than n are dropped
                spec_ngram_simple_size_m=k,
            )
        elif method == "draft":
            words += options(
                spec_type="draft-simple",
                model_draft=self.models / "draft.gguf",
                spec_draft_n_max=k,
                spec_draft_p_min=0,  # always draft k tokens, as the other engines do
            )
        return words

    def _older_options(self, method: str, k: int) -> list[str]:
        if method == "draft":
            return options(model_draft=self.models / "draft.gguf", draft_max=k, draft_p_min=0)
        if method == "none":
            return []
        if self.version == "7423":
            raise RigError("llama.cpp 7423 has no n-gram drafter.")
        return options(spec_type="ngram-simple", spec_ngram_size_n=min(k, 3), spec_ngram_size_m=k)

    def generate(self, port: int, prompt: str, tokens: int) -> Reply:
        body = {"n_predict": tokens, "temperature": 0, "ignore_eos": True, "return_tokens": True}
        reply = post(port, "/completion", prompt=prompt, cache_prompt=False, **body)
        timings = reply["timings"]
        counts = Counts(
            len(reply["tokens"]),  # older builds end early, yet count a whole draft in predicted_n
            timings.get("draft_n", 0),
            timings.get("draft_n_accepted", 0),
        )
        return Reply(reply["content"], counts)
