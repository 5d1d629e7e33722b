"""A script that loads vLLM, generates once and exits. usage: offline_vllm.py MODEL PROMPT"""

import sys

from vllm import LLM, SamplingParams

if __name__ == "__main__":
    drafter = {"method": "ngram", "num_speculative_tokens": 4, "prompt_lookup_max": 4}
    llm = LLM(
        sys.argv[1],
        dtype="float32",
        max_model_len=1024,
        enforce_eager=True,
        disable_log_stats=False,
        speculative_config={**drafter, "prompt_lookup_min": 2},
    )
    llm.generate(sys.argv[2], SamplingParams(temperature=0, max_tokens=32))
    totals = {metric.name: getattr(metric, "value", None) for metric in llm.get_metrics()}
    accepted, drafted = (totals[f"vllm:spec_decode_num_{n}_tokens"] for n in ("accepted", "draft"))
    print(f"\naccepted {accepted} of {drafted} drafted")
