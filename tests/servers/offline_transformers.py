"""A script that makes a tiny transformers model, generates at once and exits."""

import torch
from transformers import LlamaConfig, LlamaForCausalLM

torch.manual_seed(0)
sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
model = LlamaForCausalLM(LlamaConfig(vocab_size=16, num_hidden_layers=1, **sizes)).eval()
passes = []
model.register_forward_hook(lambda *_: passes.append(None))
prompt = torch.tensor([[3, 4, 5, 3, 4, 5, 3, 4]])
model.generate(prompt, max_new_tokens=60, do_sample=False, prompt_lookup_num_tokens=3)
print(f"{len(passes)} forward passes")
