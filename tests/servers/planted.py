"""One rank of a real transformers server with a tiny random Llama, and delays to plant.

Each request names its method and its delays. The reply has the server's own counts.
usage: planted.py [--cuda | --claim-cuda]
"""

import gc
import os
import runpy
import sys
import time
from pathlib import Path
from types import FunctionType

import torch
import torch.distributed as dist
from transformers import LlamaConfig, LlamaForCausalLM
from transformers.distributed import DistributedConfig
from transformers.generation import candidate_generator as drafters

# By its path, so that this server, like any other, has nothing of specprof imported.
sample = runpy.run_path(str(Path(__file__).parents[2] / "samples/server.py"))
LAYERS = 2
delays_ms = {}
counts = {}


def pause(name):
    time.sleep(delays_ms.get(name, 0) / 1000)


def plant(owner, name, action):
    original = getattr(owner, name)

    def planted(*args, **kwargs):
        action(*args, **kwargs)
        return original(*args, **kwargs)

    planted.__wrapped__ = original
    setattr(owner, name, planted)


def count(drafter, input_ids, scores, matches):
    counts["drafted"] += scores.shape[1] - 1
    counts["accepted"] += int(matches)


def tiny_llama():
    torch.manual_seed(0)
    shape = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 4}
    config = LlamaConfig(vocab_size=16, num_hidden_layers=LAYERS, eos_token_id=None, **shape)
    return LlamaForCausalLM(config).eval()


def load_target():
    model = tiny_llama()
    if not dist.is_initialized():
        return model.to(device)
    folder = Path(os.environ["SAMPLE_FOLDER"], f"model{dist.get_rank()}")
    model.config.save_pretrained(folder)
    torch.save(model.state_dict(), folder / "pytorch_model.bin")
    split = DistributedConfig(tp_size=dist.get_world_size())
    return LlamaForCausalLM.from_pretrained(folder, distributed_config=split)


class SlowStreamer:
    def put(self, tokens):
        pause("sample")

    def end(self):
        pass


def slow_stop_check(input_ids, scores, **_):
    pause("host")
    return torch.zeros(len(input_ids), dtype=torch.bool, device=input_ids.device)


def hooks_in_place():
    """The number of class and module attributes that hold one of the probe's wrappers."""
    wrappers = [
        item
        for item in gc.get_objects()
        if type(item) is FunctionType and item.__code__.co_name == "hooked_by_specprof"
    ]
    return sum(
        any(holder.get(wrapper.__name__) is wrapper for wrapper in wrappers)
        for holder in (gc.get_referrers(*wrappers) if wrappers else ())
        if type(holder) is dict
    )


def answer(request):
    if request.get("ask") == "hooks":
        return {"hooks": hooks_in_place()}
    if request.get("ask") == "compile":
        compiled = torch.compile(
            lambda ids: target(ids, use_cache=False).logits, backend="eager", fullgraph=True
        )
        with torch.no_grad():
            return {"sum": compiled(torch.tensor([[1, 2, 3]])).sum().item()}
    delays_ms.clear()
    delays_ms.update(request.get("delays_ms", {}))
    counts.update(drafted=0, accepted=0)
    methods = {
        "lookup": {"prompt_lookup_num_tokens": 4},
        "assistant": {"assistant_model": assistant},
        "plain": {},
    }
    prompts = torch.tensor([[1, 2, 3, 4, 5, 1, 2, 3]] * request.get("batch", 1), device=device)
    tokens = target.generate(
        prompts,
        attention_mask=torch.ones_like(prompts),
        max_new_tokens=request["tokens"],
        do_sample=False,
        streamer=SlowStreamer(),
        stopping_criteria=[slow_stop_check],
        **methods[request.get("method", "lookup")],
    )
    return {"tokens": tokens[0, prompts.shape[1] :].tolist(), **counts}


sample["join_ranks"]()
device = "cuda" if "--cuda" in sys.argv else "cpu"
target, assistant = load_target(), tiny_llama().to(device)
assistant.model.layers[-1].mlp.down_proj.weight.data *= 3  # so that it is not always right
assistant.generation_config.update(num_assistant_tokens=3, assistant_confidence_threshold=0)
if "--claim-cuda" in sys.argv:
    torch.cuda.is_initialized = lambda: True

plant(drafters.PromptLookupCandidateGenerator, "get_candidates", lambda *_: pause("draft"))
# On each drafter, since some releases override the base class's method and others inherit it.
for drafter in (drafters.PromptLookupCandidateGenerator, drafters.AssistedCandidateGenerator):
    plant(drafter, "update_candidate_strategy", count)
if dist.is_initialized():
    plant(dist, "all_reduce", lambda *_, **__: pause("link"))
    first_layer = target.model.layers[0]
    first_layer.register_forward_pre_hook(lambda *_: pause("verify"))
    first_layer.register_forward_pre_hook(lambda *_: pause(f"rank{dist.get_rank()}"))
sample["serve"](answer)
