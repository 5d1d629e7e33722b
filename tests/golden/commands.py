"""The frozen commands, and their output in a form that is the same on every machine."""

import json
import re
from dataclasses import dataclass

from tests.support import in_process
from tests.support.paths import FIXTURES
from tests.support.shared_data import DATA

# A command runs in its group's folder, so that no absolute path is printed.
FOLDERS = {
    "samples": FIXTURES,
    "fixtures": FIXTURES,
    "cases": DATA / "cases",
    "pasted": DATA / "pasted",
    "gpu-runs": DATA / "gpu-runs/qwen32b-draft-lengths",
    "gpu-traces": DATA / "gpu-traces",
}
FORMATS = {
    "report": ["", "--full", "--json", "--markdown"],
    "compare": ["", "--json"],
    "tune": ["", "--json"],
}
SAMPLES = ["draft-cost", "healthy", "host", "interconnect", "proposer", "rank-skew"]
WITH_OPTIONS = {
    "samples": [
        "report sample:host --baseline-tps 9",
        "report sample:proposer --good acceptance=0.9 --good draft-share=0.05",
        "report sample:interconnect --good link-latency-us=2 --good link-gb-per-s=400",
        "report sample:healthy --good speed=1",
        "report sample:unknown",
        "compare sample:healthy sample:host",
        "compare sample:proposer sample:rank-skew",
        "tune sample:draft-cost",
    ],
    "fixtures": [
        "report pastes/llamacpp_ngram.log --baseline pastes/llamacpp_none.log",
        "report pastes/sglang_eagle.log --baseline-tps 20",
        "report pastes/vllm_ngram.log --run 1",
        "report pastes/vllm_ngram.log --run 9",
        "report format-3.specprof --link pastes/vllm_ngram.log",
        "report missing.specprof",
        "compare format-1.specprof format-3.specprof",
        "compare pastes/llamacpp_none.log pastes/llamacpp_ngram.log",
        "compare pastes/vllm_ngram.log format-3-url.specprof",
    ],
    "cases": [
        "report verdicts/starved_ngram.specprof --baseline verdicts/starved_plain.specprof",
        "report verdicts/three_loads_k1.specprof --baseline verdicts/three_loads_plain.specprof",
        "report verdicts/three_loads_k4.specprof --baseline verdicts/three_loads_plain.specprof",
        "report inputs/vllm_loses_at_load_spec.log --baseline inputs/vllm_loses_at_load_plain.log",
        "report inputs/sglang_slots_spec.log --baseline inputs/sglang_slots_plain.log",
        "report inputs/sglang_slots_spec.log --baseline-tps 1000",
        "report inputs/vllm_draft_too_long.log --baseline-tps 330",
        "report inputs/vllm_draft_too_short.log --baseline-tps 45",
        "report inputs/two_pods.csv --run 1",
        "compare verdicts/three_loads_k4.specprof verdicts/three_loads_k1.specprof",
        "compare verdicts/same_traffic_by_pid.specprof verdicts/same_traffic_by_url.specprof",
        "tune inputs/vllm_loses_at_load_spec.log inputs/vllm_loses_at_load_plain.log",
        "compare inputs/two_pods.csv inputs/newest_first.log --runs 1 1",
    ],
    "pasted": [
        "report vllm_rtx6kpro_glm51_mtp1.log --baseline vllm_rtx6kpro_glm51_mtp0.log",
        "report vllm_2x3090_dflash_club3090.log --link nccl_2x4090_shm_tinygrad45.txt",
        "report sample:interconnect --link nccl_2x4090_shm_tinygrad45.txt",
        "report sample:host --link nccl_4xa100_sxm.txt --link topo_4gpu_nv2_nic_nccltests68.txt",
        "report sglang_eagle3_11948.log --link topo_8gpu_hybrid_mesh_nccltests29.txt",
        "report llamacpp_router_three_drafters_23269.log --run 1",
        "compare vllm_rtx6kpro_glm51_mtp0.log vllm_rtx6kpro_glm51_mtp1.log",
    ],
    "gpu-runs": [
        "report serve-sd-32b-1.7b-k1.log --baseline serve-32B.log",
        "report serve-sd-32b-1.7b-k4.log --baseline serve-32B.log",
        "report serve-sd-32b-1.7b-k8.log --baseline serve-32B.log",
        "report bench-sd-32b-1.7b-k4.log --baseline bench-nosd-32b.log",
        "tune serve-32B.log serve-sd-32b-1.7b-k2.log",
        "compare serve-sd-32b-1.7b-k2.log serve-sd-32b-1.7b-k6.log",
    ],
    "gpu-traces": ["report vllm_h100_draft_k4.json.gz --baseline vllm_h100_plain.json.gz"],
}
LINE_WIDTH = 160


@dataclass(frozen=True)
class Command:
    group: str
    line: str

    @property
    def name(self):
        words = re.sub(r"^report |\b(inputs|verdicts|pastes)/|sample:|--", "", self.line)
        return self.group + "/" + re.sub(r"[^\w.=-]+", "+", words)

    def outputs(self, folder=None):
        """By format. A refusal is the same in each, so it is kept once."""
        words, found = self.line.split(), {}
        for option in FORMATS[words[0]]:
            result = in_process.run(*words, *option.split(), cwd=folder or FOLDERS[self.group])
            text = result.stdout
            if option == "--json" and text:
                text = json_text(json.loads(text, parse_float=rounded)) + "\n"
            if result.stderr or result.returncode:
                text += f"[status {result.returncode}, standard error]\n{result.stderr}"
            if text not in found.values():
                found[option] = text
        return found

    def transcript(self, outputs):
        return "\n".join(
            f"$ specprof {self.line} {option}".rstrip() + f"\n{text}"
            for option, text in outputs.items()
        )


def rounded(number):
    """Machines differ in the last bits of a sum, and so in what is left of a difference."""
    return float(f"{round(float(number), 10):.9g}") + 0.0


def json_text(value, indent=""):
    """What fits on a line stays on one."""
    text = json.dumps(value, ensure_ascii=False)
    if len(text) <= LINE_WIDTH or not isinstance(value, dict | list):
        return text
    inner = indent + " "
    if isinstance(value, dict):
        rows = [f"{inner}{json.dumps(key)}: {json_text(v, inner)}" for key, v in value.items()]
    else:
        rows = [inner + json_text(each, inner) for each in value]
    return text[0] + "\n" + ",\n".join(rows) + text[-1]


def reports_on(group, *patterns):
    folder = FOLDERS[group]
    paths = sorted(path for pattern in patterns for path in folder.glob(pattern))
    return [Command(group, f"report {path.relative_to(folder)}") for path in paths]


def every_command():
    return [
        *(Command("samples", f"report sample:{name}") for name in SAMPLES),
        *reports_on("fixtures", "*.specprof", "*/*.log", "*/*.prom", "endpoints/*"),
        *reports_on("cases", "inputs/*", "verdicts/*"),
        *reports_on("pasted", "*_*"),
        *reports_on("gpu-runs", "*.log"),
        *reports_on("gpu-traces", "*.gz"),
        *(Command(group, line) for group, lines in WITH_OPTIONS.items() for line in lines),
    ]
