"""One rank of a real transformers server in which each request plants its own delays and drafter.

A request has a `prompt` and `tokens`, and may have:
  drafter    "lookup", or "oracle" or "assistant", which know the answer and err as they are told
  k          the draft length
  hit_rate   an oracle's chance at each position, down to the depth `reach`
  delays_ms  draft, position (of a draft), verify, token (of a forward pass), link, rankN, host
usage: steered.py [MODEL]    Without one, the model is a tiny random Llama.
"""

import functools
import itertools
import os
import runpy
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM
from transformers.generation import candidate_generator as drafters

sample = runpy.run_path(str(Path(__file__).parents[2] / "samples/server.py"))
GOLDEN = 0.6180339887  # its multiples cover 0 to 1 evenly, so a short run has the stated rate
now = {"draws": itertools.count()}
answers = {}


def pause(name, times=1):
    if delay_ms := now.get("delays_ms", {}).get(name):
        time.sleep(times * delay_ms / 1000)


def steer(drafter_class):
    original = drafter_class.get_candidates

    @functools.wraps(original)
    def get_candidates(drafter, input_ids, *args, **kwargs):
        pause("draft")
        if now["drafter"] == "lookup":
            return original(drafter, input_ids, *args, **kwargs)
        pause("position", now["k"])
        draft = now["answer"][:, input_ids.shape[1] : -1][:, : now["k"]].clone()
        draw = next(now["draws"]) * GOLDEN % 1
        depths = range(1, now.get("reach", now["k"]) + 1)
        right = sum(draw < now["hit_rate"] ** depth for depth in depths)
        draft[:, right:] = (draft[:, right:] + 1) % target.config.vocab_size
        return torch.cat([input_ids, draft], dim=1), None

    drafter_class.get_candidates = get_candidates


def before_forward(_, arguments):
    pause("verify")
    pause("token", arguments[0].shape[1])
    pause(f"rank{dist.get_rank()}")


def stop_check(input_ids, *_, **__):
    pause("host")
    return torch.zeros(len(input_ids), dtype=torch.bool)


def generate(ids, tokens, **options):
    options |= {"attention_mask": torch.ones_like(ids), "stopping_criteria": [stop_check]}
    return target.generate(ids, max_new_tokens=tokens, do_sample=False, **options)


def answer(request):
    key = request["prompt"], request["tokens"]
    ids = encode(request["prompt"])
    now.update(delays_ms={}, reach=request.get("k"))
    if key not in answers:  # so send each prompt once before recording
        answers[key] = generate(ids, request["tokens"])
    now.update(request, answer=answers[key])
    options = {"prompt_lookup_num_tokens": request["k"]} if "drafter" in request else {}
    if request.get("drafter") == "assistant":
        options = {"assistant_model": tiny_llama()}
    return {"tokens": generate(ids, request["tokens"], **options).shape[1] - ids.shape[1]}


@functools.cache
def tiny_llama():
    torch.manual_seed(0)
    shape = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 4}
    config = LlamaConfig(vocab_size=256, num_hidden_layers=2, eos_token_id=None, **shape)
    model = LlamaForCausalLM(config).eval()
    model.generation_config.update(assistant_confidence_threshold=0)
    return model


def encode(prompt):
    return torch.tensor([tokenizer.encode(prompt) if tokenizer else list(prompt.encode())])


def slow_all_reduce(tensor, op=dist.ReduceOp.SUM, group=None, async_op=False):
    pause("link")
    return all_reduce(tensor, op, group, async_op)


sample["join_ranks"]()
if sys.argv[1:]:
    name, tokenizer = sys.argv[1], AutoTokenizer.from_pretrained(sys.argv[1])
else:
    name, tokenizer = Path(os.environ["SAMPLE_FOLDER"], f"model{dist.get_rank()}", "tiny"), None
    tiny_llama().config.save_pretrained(name)
    torch.save(tiny_llama().state_dict(), name / "pytorch_model.bin")
target = sample["load_split"](str(name))
target.generation_config.eos_token_id = None
target.model.layers[0].register_forward_pre_hook(before_forward)
all_reduce, dist.all_reduce = dist.all_reduce, slow_all_reduce
steer(drafters.PromptLookupCandidateGenerator)
steer(drafters.AssistedCandidateGenerator)
sample["serve"](answer)
