"""Derive a target, a draft model and an EAGLE-3 head from SmolLM2-135M.

usage: models.py OUT_DIR PASSAGE
"""

import json
import sys
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn import functional
from transformers import AutoModelForCausalLM, AutoTokenizer

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
# Each is named, since a mirror of the hub may not list a model's files.
FILES = ("config.json", "tokenizer_config.json", "tokenizer.json", "model.safetensors")
HEADS, KV_HEADS, HEAD_SIZE = 12, 4, 64  # SmolLM2's 9 and 3 do not split over two ranks
DRAFT_SKIPS = (22, 25)  # target layers left out; many more and it is rarely right
HEAD_VOCABULARY = 256
HEAD_DEPTH = 3  # the head learns this many tokens ahead, so longer drafts get cut

Config = dict[str, Any]
Weights = dict[str, Tensor]


def add_zero_heads(weights: Weights) -> Weights:
    """Heads of zeros leave the model's output as it was."""
    padded = dict(weights)
    for name, w in weights.items():
        if "o_proj" in name:
            padded[name] = functional.pad(w, (0, HEADS * HEAD_SIZE - w.shape[1]))
        elif "self_attn" in name:
            rows = (HEADS if "q_proj" in name else KV_HEADS) * HEAD_SIZE
            padded[name] = functional.pad(w, (0, 0, 0, rows - w.shape[0]))
    return padded


def keep_layers(weights: Weights, layers: list[int]) -> Weights:
    kept = {name: w for name, w in weights.items() if ".layers." not in name}
    for new, old in enumerate(layers):
        for name, w in weights.items():
            if f".layers.{old}." in name:
                kept[name.replace(f".{old}.", f".{new}.")] = w
    return kept


def fit_head(target: Path, config: Config, ids: Tensor) -> Weights:
    """Make a one-layer head memorise `ids`. Its attention runs but adds nothing."""
    width, inner = config["hidden_size"], config["intermediate_size"]
    layers = config["num_hidden_layers"]
    model = AutoModelForCausalLM.from_pretrained(target, dtype=torch.float32)
    with torch.no_grad():
        states = model(ids[None], output_hidden_states=True).hidden_states
    features = torch.cat([states[i][0] for i in (2, layers // 2, layers - 3)], dim=1)
    features, ids = features[1:], ids[1:]  # the first position's are outliers
    scale = features.square().mean(0).sqrt()
    vocabulary, labels = ids.unique(return_inverse=True)
    n = len(ids) - HEAD_DEPTH - 1

    shapes = {
        "fc": (width, 3 * width),
        "midlayer.mlp.gate_proj": (inner, width),
        "midlayer.mlp.up_proj": (inner, width),
        "midlayer.mlp.down_proj": (width, inner),
        "lm_head": (HEAD_VOCABULARY, width),
    }
    learned = {name: nn.Parameter(torch.randn(s) / 50) for name, s in shapes.items()}
    fc, gate, up, down, lm_head = learned.values()
    optimiser = torch.optim.Adam(learned.values(), lr=5e-4)
    for _ in range(30):
        hidden, losses = (features[:n] / scale) @ fc.T, []
        for ahead in range(2, HEAD_DEPTH + 2):
            x = functional.rms_norm(hidden, [width])
            hidden = hidden + (functional.silu(x @ gate.T) * (x @ up.T)) @ down.T
            logits = functional.rms_norm(hidden, [width]) @ lm_head.T
            losses.append(functional.cross_entropy(logits, labels[ahead : ahead + n]))
        optimiser.zero_grad()
        torch.stack(losses).sum().backward()
        optimiser.step()

    head = {name: w.detach() for name, w in learned.items()}
    head["fc"] = head["fc"] / scale
    head["norm"] = torch.ones(width)
    for norm in ("hidden_norm", "input_layernorm", "post_attention_layernorm"):
        head[f"midlayer.{norm}"] = torch.ones(width)
    for part, heads in (("q", HEADS), ("k", KV_HEADS), ("v", KV_HEADS)):
        w = torch.randn(heads * HEAD_SIZE, 2 * width) / 50
        head[f"midlayer.self_attn.{part}_proj"] = w
    head["midlayer.self_attn.o_proj"] = torch.zeros(width, HEADS * HEAD_SIZE)

    # d2t holds, for each of the head's tokens, the distance to the target's token id.
    d2t = torch.zeros(HEAD_VOCABULARY, dtype=torch.long)
    d2t[: len(vocabulary)] = vocabulary - torch.arange(len(vocabulary))
    return {f"{name}.weight": w for name, w in head.items()} | {"d2t": d2t}


def main(out: Path, passage: str) -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    (source,) = {Path(hf_hub_download(NAME, file)).parent for file in FILES}
    tokenizer = AutoTokenizer.from_pretrained(source)

    def save(role: str, config: Config, weights: Weights) -> None:
        tokenizer.save_pretrained(out / role)
        (out / role / "config.json").write_text(json.dumps(config, indent=1))
        save_file(weights, out / role / "model.safetensors", {"format": "pt"})

    config = json.loads((source / "config.json").read_text())
    config.update(num_attention_heads=HEADS, num_key_value_heads=KV_HEADS, head_dim=HEAD_SIZE)
    weights = add_zero_heads(load_file(source / "model.safetensors"))
    save("target", config, weights)

    layers = [i for i in range(config["num_hidden_layers"]) if i not in DRAFT_SKIPS]
    draft_config = config | {"num_hidden_layers": len(layers)}
    save("draft", draft_config, keep_layers(weights, layers))

    ids = torch.tensor(tokenizer.encode(f"{passage}\n" * 5))
    head_config = config | {
        "architectures": ["LlamaForCausalLMEagle3"],
        "num_hidden_layers": 1,
        "draft_vocab_size": HEAD_VOCABULARY,
        "tie_word_embeddings": False,
    }
    save("eagle3", head_config, fit_head(out / "target", config, ids))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
