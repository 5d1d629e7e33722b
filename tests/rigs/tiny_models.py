"""Write random two-layer targets, and EAGLE, EAGLE-3 and MTP heads that often agree with them.

Large embeddings make a target's next token depend mostly on its last one. A head that passes
that token's embedding through therefore guesses well, but not always.

usage: tiny_models.py OUT_DIR TOKENIZER_DIR EAGLE_CLASS    (with the engine's Python)
"""

import json
import shutil
import sys
from pathlib import Path

import torch
from safetensors.torch import save_file

WIDTH = 128  # two heads of 64, so that it splits over two ranks
LAYERS = 2
EMBEDDING_SCALE, WEIGHT_SCALE = 0.15, 0.02
PASS_THROUGH = 8 * torch.eye(WIDTH)
NOTHING = torch.zeros(WIDTH, WIDTH)


def random(*shape, scale=WEIGHT_SCALE):
    return torch.randn(*shape) * scale


def layer(prefix, attention_input=WIDTH, has_bias=False):
    weights = {f"self_attn.{name}_proj.weight": random(WIDTH, attention_input) for name in "qkv"}
    if has_bias:
        weights |= {f"self_attn.{name}_proj.bias": torch.zeros(WIDTH) for name in "qkv"}
    for name in ("self_attn.o_proj", "mlp.gate_proj", "mlp.up_proj", "mlp.down_proj"):
        weights[f"{name}.weight"] = random(WIDTH, WIDTH)
    return {f"{prefix}.{name}": value for name, value in weights.items()} | norms(
        f"{prefix}.input_layernorm", f"{prefix}.post_attention_layernorm"
    )


def norms(*names):
    return {f"{name}.weight": torch.ones(WIDTH) for name in names}


def target(vocabulary, has_bias=False):
    weights = norms("model.norm") | {
        "model.embed_tokens.weight": random(vocabulary, WIDTH, scale=EMBEDDING_SCALE),
        "lm_head.weight": random(vocabulary, WIDTH),
    }
    for number in range(LAYERS):
        weights |= layer(f"model.layers.{number}", has_bias=has_bias)
    return weights


def main(out: Path, tokenizer: Path, eagle_class: str) -> None:
    torch.manual_seed(0)
    vocabulary = json.loads((tokenizer / "config.json").read_text())["vocab_size"]

    def save(name, weights, architecture, layers, **extra):
        folder = out / name
        folder.mkdir()
        config = {
            "architectures": [architecture],
            "model_type": "llama",
            "hidden_act": "silu",
            "hidden_size": WIDTH,
            "intermediate_size": WIDTH,
            "num_attention_heads": 2,
            "num_key_value_heads": 2,
            "num_hidden_layers": layers,
            "max_position_embeddings": 1024,
            "vocab_size": vocabulary,
            "tie_word_embeddings": False,
            "dtype": "float32",
        }
        (folder / "config.json").write_text(json.dumps(config | extra))
        save_file(weights, folder / "model.safetensors", {"format": "pt"})
        for file in tokenizer.glob("tokenizer*.json"):
            shutil.copy(file, folder)

    llama = target(vocabulary)
    save("llama", llama, "LlamaForCausalLM", LAYERS)

    eagle = layer("layers.0") | {"fc.weight": torch.cat([PASS_THROUGH, NOTHING], dim=1)}
    del eagle["layers.0.input_layernorm.weight"]
    save("eagle", eagle, eagle_class, 1)

    # The MTP layer is stored with its target. MiMo is the one dense model that has one.
    prefix = "model.mtp_layers.0"
    mimo = target(vocabulary, has_bias=True) | layer(prefix, has_bias=True)
    mimo |= norms(*(f"{prefix}.{name}_layernorm" for name in ("token", "hidden", "final")))
    mimo[f"{prefix}.input_proj.weight"] = torch.cat([NOTHING, PASS_THROUGH], dim=1)
    save("mtp", mimo, "MiMoForCausalLM", LAYERS, model_type="qwen2", num_nextn_predict_layers=1)

    # EAGLE-3 sees the embedding only through attention. Rotary positions leave a key closest to
    # its own query, so sharp attention picks the last token.
    eagle3 = layer("midlayer", attention_input=2 * WIDTH) | norms("midlayer.hidden_norm", "norm")
    from_embedding = torch.cat([torch.eye(WIDTH), NOTHING], dim=1)
    for name, scale in {"q": 2, "k": 2, "v": 1}.items():
        eagle3[f"midlayer.self_attn.{name}_proj.weight"] = scale * from_embedding
    eagle3["midlayer.self_attn.o_proj.weight"] = PASS_THROUGH.clone()
    eagle3 |= {
        "fc.weight": torch.zeros(WIDTH, 3 * WIDTH),
        "lm_head.weight": llama["lm_head.weight"],
    }
    taps = {"eagle_aux_hidden_state_layer_ids": [0, 1, 2]}
    save("eagle3", eagle3, "LlamaForCausalLM", 1, draft_vocab_size=vocabulary, **taps)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3])
