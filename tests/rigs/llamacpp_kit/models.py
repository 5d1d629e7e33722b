"""Download two SmolLM2 models and write them as Q8_0 GGUF. usage: models.py OUT_DIR

The conda package has no converter. This one needs no torch and knows only SmolLM2.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray

MODELS = {
    "target": "HuggingFaceTB/SmolLM2-360M-Instruct",
    "draft": "HuggingFaceTB/SmolLM2-135M-Instruct",
}


def read_json(model: str, file: str) -> Any:
    return json.loads(Path(hf_hub_download(model, file)).read_bytes())


def read_tensors(model: str) -> Iterator[tuple[str, NDArray[np.float32]]]:
    raw = np.memmap(hf_hub_download(model, "model.safetensors"), np.uint8, "r")
    start = 8 + int.from_bytes(raw[:8].tobytes(), "little")
    index = json.loads(raw[8:start].tobytes())
    index.pop("__metadata__", None)
    for name, entry in index.items():
        if entry["dtype"] != "BF16":
            raise ValueError(f"{name} is {entry['dtype']}, not BF16")
        first, last = (start + offset for offset in entry["data_offsets"])
        bits = np.asarray(raw[first:last]).view(np.uint16).astype(np.uint32) << 16
        yield name, bits.view(np.float32).reshape(entry["shape"])


def add_tokenizer(writer: gguf.GGUFWriter, model: str) -> None:
    tokenizer = read_json(model, "tokenizer.json")
    ids, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    special = {token["id"] for token in tokenizer["added_tokens"] if token["special"]}
    control, normal = gguf.TokenType.CONTROL, gguf.TokenType.NORMAL
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(ids, key=ids.get))
    writer.add_token_types([control if i in special else normal for i in range(len(ids))])
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in merges])
    writer.add_add_bos_token(False)
    writer.add_chat_template(read_json(model, "tokenizer_config.json")["chat_template"])


def convert(model: str, out: Path) -> None:
    config = read_json(model, "config.json")
    heads, kv_heads = config["num_attention_heads"], config["num_key_value_heads"]
    writer = gguf.GGUFWriter(out, "llama")
    writer.add_name(model.split("/")[-1])
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(kv_heads)
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // heads)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    add_tokenizer(writer, model)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    q8 = gguf.GGMLQuantizationType.Q8_0
    for name, x in read_tensors(model):
        if "q_proj" in name or "k_proj" in name:
            # The checkpoint keeps the two rotary halves apart; ggml interleaves them.
            n = heads if "q_proj" in name else kv_heads
            x = x.reshape(n, 2, -1, x.shape[1]).swapaxes(1, 2).reshape(x.shape)
        ggml_name = names.get_name(name, try_suffixes=(".weight",))
        if x.ndim == 1:
            writer.add_tensor(ggml_name, x)
        else:
            writer.add_tensor(ggml_name, gguf.quantize(x, q8), raw_dtype=q8)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    for role, model in MODELS.items():
        convert(model, Path(sys.argv[1], f"{role}.gguf"))
