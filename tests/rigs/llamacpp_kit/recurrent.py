"""Write a tiny random Mamba model, and a noisy copy to draft for it. usage: recurrent.py OUT_DIR

They say nothing sensible. They make the server restore checkpoints, as any recurrent model does.
"""

import sys
from pathlib import Path

import gguf
import numpy as np

WIDTH, INNER, STATE, CONVOLUTION, RANK = 64, 128, 16, 4, 4
TOKENS = [b"<unk>", b"<s>", b"</s>", *(b"<0x%02X>" % byte for byte in range(256))]
WORDS = [b"w%d" % number for number in range(253)]
VOCABULARY = len(TOKENS) + len(WORDS)
SHAPES = {
    "token_embd.weight": (VOCABULARY, WIDTH),
    "output.weight": (VOCABULARY, WIDTH),
    "output_norm.weight": (WIDTH,),
    "blk.0.attn_norm.weight": (WIDTH,),
    "blk.0.ssm_in.weight": (2 * INNER, WIDTH),
    "blk.0.ssm_conv1d.weight": (INNER, CONVOLUTION),
    "blk.0.ssm_conv1d.bias": (INNER,),
    "blk.0.ssm_x.weight": (RANK + 2 * STATE, INNER),
    "blk.0.ssm_dt.weight": (INNER, RANK),
    "blk.0.ssm_dt.bias": (INNER,),
    "blk.0.ssm_a": (INNER, STATE),
    "blk.0.ssm_d": (INNER,),
    "blk.0.ssm_out.weight": (WIDTH, INNER),
}


def write(path: Path, noise: float) -> None:
    writer = gguf.GGUFWriter(path, "mamba")
    writer.add_context_length(4096)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(0)
    writer.add_head_count(0)
    writer.add_block_count(1)
    writer.add_ssm_conv_kernel(CONVOLUTION)
    writer.add_ssm_inner_size(INNER)
    writer.add_ssm_state_size(STATE)
    writer.add_ssm_time_step_rank(RANK)
    writer.add_layer_norm_rms_eps(1e-5)
    kinds = gguf.TokenType
    writer.add_tokenizer_model("llama")
    writer.add_token_list(TOKENS + WORDS)
    writer.add_token_scores([0.0] * VOCABULARY)
    special = [kinds.UNKNOWN, kinds.CONTROL, kinds.CONTROL]
    writer.add_token_types(special + [kinds.BYTE] * 256 + [kinds.NORMAL] * len(WORDS))

    shared, own = np.random.default_rng(0), np.random.default_rng(1)
    for name, shape in SHAPES.items():
        values = 0.1 * (shared.normal(size=shape) + noise * own.normal(size=shape))
        if name == "output.weight":
            values[: len(TOKENS)] = 0  # so that it emits words, and never a broken character
        if name.endswith("ssm_a"):
            values = -np.exp(values)
        writer.add_tensor(name, values.astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    write(Path(sys.argv[1], "target.gguf"), noise=0)
    write(Path(sys.argv[1], "draft.gguf"), noise=0.1)
