"""A random one-layer Llama that an emulated CPU can run. A noisy copy drafts for it."""

import gguf
import numpy as np

WIDTH, HEADS = 64, 2
TOKENS = [b"<unk>", b"<s>", b"</s>", *(b"<0x%02X>" % byte for byte in range(256))]
WORDS = [b"w%d" % number for number in range(13)]  # so few that n-grams recur
MATRICES = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down")


def write(path, noise):
    vocabulary, kinds = len(TOKENS) + len(WORDS), gguf.TokenType
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(1024)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(WIDTH)
    writer.add_head_count(HEADS)
    writer.add_block_count(1)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(TOKENS + WORDS)
    writer.add_token_scores([0.0] * vocabulary)
    special = [kinds.UNKNOWN, kinds.CONTROL, kinds.CONTROL]
    writer.add_token_types(special + [kinds.BYTE] * 256 + [kinds.NORMAL] * len(WORDS))

    shared, own = np.random.default_rng(0), np.random.default_rng(1)
    heights = {"token_embd": vocabulary, "output": vocabulary}
    for name, height in (heights | {f"blk.0.{name}": WIDTH for name in MATRICES}).items():
        shape = (height, WIDTH)
        values = 0.2 * (shared.normal(size=shape) + noise * own.normal(size=shape))
        if name == "output":
            values[: len(TOKENS)] = 0  # so that it emits words, and never a broken character
        writer.add_tensor(f"{name}.weight", values.astype(np.float32))
    for name in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"):
        writer.add_tensor(f"{name}.weight", np.ones(WIDTH, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
