"""Plain-PyTorch stand-in for the CPU kernels that SGLang calls; none are published.

For tests only: slow, greedy sampling, causal MHA or GQA attention, page size 1.
Names and argument orders are those of SGLang's call sites. `table` maps a request's
row and a position to a slot of the key-value cache.
"""

import ctypes
from collections.abc import Iterator
from typing import NoReturn

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention


def _attend(
    q: Tensor, keys: Tensor, values: Tensor, scale: float, mask: Tensor | None = None
) -> Tensor:
    q, keys, values = (t.transpose(0, 1)[None] for t in (q, keys, values))
    out = scaled_dot_product_attention(
        q, keys, values, attn_mask=mask, scale=scale, enable_gqa=True
    )
    return out[0].transpose(0, 1)


def _extend_attention(
    q: Tensor,
    _k: object,
    _v: object,
    out: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    _key_scale: object,
    _value_scale: object,
    table: Tensor,
    rows: Tensor,
    lens: Tensor,
    new_lens: Tensor,
    starts: Tensor,
    _max_new: object,
    scale: float,
    _logit_cap: object,
    _cross: object,
    _window: object,
    _encoder_lens: object,
    _sinks: object,
    tree: Tensor | None,
    *_rest: object,
) -> None:
    for b, row in enumerate(rows.tolist()):
        total, n, start = int(lens[b]), int(new_lens[b]), int(starts[b])
        mask = torch.ones(n, total, dtype=torch.bool).tril(total - n)
        if tree is not None:
            mask[:, total - n :] = tree[b * n * n : (b + 1) * n * n].view(n, n)
        slots, new = table[row, :total].long(), slice(start, start + n)
        out[new] = _attend(q[new], key_cache[slots], value_cache[slots], scale, mask)


def _decode_attention(
    q: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    _key_scale: object,
    _value_scale: object,
    out: Tensor,
    k: Tensor | None,
    v: Tensor | None,
    new_slots: Tensor,
    _logits: object,
    table: Tensor,
    rows: Tensor,
    lens: Tensor,
    scale: float,
    *_rest: object,
) -> None:
    if k is not None and v is not None:
        key_cache[new_slots] = k.view(-1, *key_cache.shape[1:])
        value_cache[new_slots] = v.view(-1, *value_cache.shape[1:])
    for b, row in enumerate(rows.tolist()):
        slots, new = table[row, : int(lens[b])].long(), slice(b, b + 1)
        out[new] = _attend(q[new], key_cache[slots], value_cache[slots], scale)


torch.ops.sgl_kernel.extend_attention_cpu = _extend_attention
torch.ops.sgl_kernel.decode_attention_cpu = _decode_attention


def _spans(rows: Tensor, start: Tensor, end: Tensor) -> Iterator[tuple[int, slice, slice]]:
    """Yield each request's row, its columns, and their place in a packed array."""
    at = 0
    for row, a, b in zip(rows.tolist(), start.tolist(), end.tolist(), strict=False):
        yield row, slice(a, b), slice(at, at + b - a)
        at += b - a


def assign_req_to_token_pool_cpu(
    rows: Tensor, table: Tensor, start: Tensor, end: Tensor, slots: Tensor, _width: int
) -> None:
    for row, columns, packed in _spans(rows, start, end):
        table[row, columns] = slots[packed]


def assign_extend_cache_locs_cpu(
    rows: Tensor, table: Tensor, start: Tensor, end: Tensor, out: Tensor, _width: int
) -> None:
    for row, columns, packed in _spans(rows, start, end):
        out[packed] = table[row, columns]


def assign_draft_cache_locs_contiguous_cpu(
    rows: Tensor,
    table: Tensor,
    lens: Tensor,
    out: Tensor,
    width: int,
    topk: int,
    steps: int,
) -> None:
    assign_extend_cache_locs_cpu(rows, table, lens, lens + topk * steps, out, width)


def build_draft_decode_metadata_cpu(
    table: Tensor, rows: Tensor, lens: Tensor, topk: int, steps: int, _width: int
) -> Tensor:
    out = table[rows].repeat_interleave(topk, 0)
    for b, row in enumerate(rows.tolist()):
        n = int(lens[b])
        for branch in range(topk):
            first = n + branch * steps
            out[b * topk + branch, n : n + steps] = table[row, first : first + steps]
    return out


def fill_bonus_tokens_cpu(tokens: Tensor, lens: Tensor, out: Tensor, stride: int) -> None:
    out.copy_(tokens.flatten()[torch.arange(len(lens)) * stride + lens - 1])


def fill_accept_out_cache_loc_cpu(index: Tensor, slots: Tensor, out: Tensor) -> None:
    kept = index[index >= 0].long()
    out[: len(kept)] = slots[kept]


def copy_all_layer_kv_cache_cpu(
    addresses: Tensor, strides: Tensor, targets: Tensor, sources: Tensor
) -> None:
    for base, size in zip(addresses.tolist(), strides.tolist(), strict=True):
        # Read everything first: a slot can be both a source and a target.
        saved = [ctypes.string_at(base + s * size, size) for s in sources.tolist()]
        for target, data in zip(targets.tolist(), saved, strict=True):
            ctypes.memmove(base + target * size, data, size)


def _link_tree(
    b: int,
    parents: list[int],
    base: int,
    positions: Tensor,
    index: Tensor,
    child: Tensor,
    sibling: Tensor,
) -> None:
    """Write request b's tree as positions and first-child, next-sibling links."""
    n = len(parents)
    depth, first, following = [0] * n, [-1] * n, [-1] * n
    for i in range(1, n):
        depth[i] = depth[parents[i]] + 1
    for i in range(n - 1, 0, -1):
        following[i], first[parents[i]] = first[parents[i]], i
    positions[b * n : (b + 1) * n] = torch.tensor(depth) + base
    index[b] = torch.arange(n) + b * n
    child[b], sibling[b] = torch.tensor(first), torch.tensor(following)


def reconstruct_indices_from_tree_mask(
    mask: Tensor,
    lens: Tensor,
    positions: Tensor,
    index: Tensor,
    child: Tensor,
    sibling: Tensor,
    batch: int,
    n: int,
) -> None:
    for b, sees in enumerate(mask.view(batch, n, n).tolist()):
        parents = [max((j for j in range(i) if sees[i][j]), default=0) for i in range(n)]
        _link_tree(b, parents, int(lens[b]), positions, index, child, sibling)


def build_tree_kernel_efficient_cpu(
    parent_list: Tensor,
    chosen: Tensor,
    lens: Tensor,
    mask: Tensor,
    positions: Tensor,
    index: Tensor,
    child: Tensor,
    sibling: Tensor,
    topk: int,
    _steps: int,
    n: int,
    _mode: object,
) -> None:
    for b, picks in enumerate(chosen.tolist()):
        parents = [0] + [
            0 if pick < topk else picks.index(int(parent_list[b, pick // topk])) + 1
            for pick in picks
        ]
        sees = torch.eye(n, dtype=torch.bool)
        for i in range(1, n):
            sees[i] |= sees[parents[i]]
        mask[b * n * n : (b + 1) * n * n] = sees.flatten()
        _link_tree(b, parents, int(lens[b]), positions, index, child, sibling)


def verify_tree_greedy_cpu(
    predicts: Tensor,
    accept_index: Tensor,
    accept_token_num: Tensor,
    candidates: Tensor,
    retrive_index: Tensor,
    retrive_next_token: Tensor,
    retrive_next_sibling: Tensor,
    target_predict: Tensor,
) -> None:
    wanted = target_predict.flatten().tolist()
    for b, tokens in enumerate(candidates.tolist()):
        index = retrive_index[b].tolist()
        child = retrive_next_token[b].tolist()
        sibling = retrive_next_sibling[b].tolist()
        node = taken = 0
        while True:
            accept_index[b, taken] = index[node]
            predicts[index[node]] = token = wanted[index[node]]
            node = child[node]
            while node != -1 and tokens[node] != token:
                node = sibling[node]
            if node == -1 or taken + 1 == accept_index.shape[1]:
                break
            taken += 1
        accept_token_num[b] = taken


def rotate_input_ids_cpu(*_args: object, **_kwargs: object) -> NoReturn:
    raise NotImplementedError("this stand-in does not cover multi-layer EAGLE")
