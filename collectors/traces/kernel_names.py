"""What a kernel does, going by its name. docs/traces.md lists the families."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple

from specprof.records import KernelClass, Op


class Meaning(NamedTuple):
    kernel_class: KernelClass
    op: Op | None = None
    is_fused: bool = False  # its time includes other work, such as a norm
    is_piece: bool = False  # a run of such kernels makes one call


def _pattern(text: str) -> re.Pattern[str]:
    return re.compile(text, re.IGNORECASE)


# The first match wins: `cross_device_reduce_scatter` is no all-reduce.
OPERATIONS = {
    Op.REDUCE_SCATTER: _pattern(r"reduce_?scatter"),
    Op.ALL_REDUCE: _pattern(
        r"all_?reduce|cross_device_reduc|pcie_ipc|\bipc_(topo_)?rsag|\bipc_tp2_remote_push"
        r"|\bpush_oneshot_param_kernel|\bce_(add|publish_flag|wait_flag)_kernel"
    ),
    Op.ALL_GATHER: _pattern(r"all_?gather"),
    Op.ALL_TO_ALL: _pattern(r"all_?(to|2)_?all|deep_ep.*(dispatch|combine)$"),
}
# These words name a collective only where a communication library says them.
LIBRARY = _pattern(r"[nr]ccl|msccl|^gloo:|::shm_")
LIBRARY_OPERATIONS = {
    Op.SEND_RECV: _pattern(r"send|recv"),
    Op.BROADCAST: _pattern(r"broadcast"),
    Op.GATHER: _pattern(r"gather"),
    Op.REDUCE: _pattern(r"reduce"),
    Op.BARRIER: _pattern(r"barrier"),
}
OTHER_COLLECTIVE = _pattern(
    r"mnnvl_(lamport|multimem)_|minimax_reduce_|\b(oneshot|finalizeScatter|finishTwoshot)$"
)
FUSED = _pattern(r"fus(ed|ion)|norm|moe_finalize|twoshotAllreduceKernel")
PIECE = _pattern(r"\bce_(add|publish_flag|wait_flag)_kernel")
# In this order, since attention and expert kernels are built from GEMM templates.
COMPUTE = {
    KernelClass.ATTENTION: _pattern(
        r"attention|attn|fmha|flash_?(fwd|mla)|flash::|(?<![a-z])mla(?![a-z])|reshape_and_cache"
        r"|store_kvcache|With(Paged|Ragged)KVCache|MergeStates|^_fwd_(grouped_)?kernel"
    ),
    KernelClass.MOE: _pattern(
        r"moe|expert|matmul_ogs|finalize_matmul_scatter|routing|topk_?(softmax|gating)"
        r"|grouped_?gemm|GroupProblemShape|^bmm_\w*E\dm\d"
    ),
    KernelClass.GEMM: _pattern(
        r"gemm|gemv|matmul|^Cijk_|nvjet|cublas|marlin|machete|scaled_mm|splitK|^triton_tem_.*mm"
    ),
}


@lru_cache(maxsize=4096)
def meaning_of(name: str, stated_op: str = "") -> Meaning:
    """`stated_op` is what torch.distributed says that it launched, where it does."""
    # A compute kernel's template arguments can name a reduction within its own block.
    function = re.split(r"[<(]", name.replace("(anonymous namespace)", ""), maxsplit=1)[0]
    function = function.removeprefix("void ").strip()
    op = _operation(function)
    if op in (Op.OTHER, Op.SEND_RECV) and stated_op:
        op = _operation(f"nccl {stated_op}")
    if op is not None:
        is_fused, is_piece = bool(FUSED.search(function)), bool(PIECE.search(function))
        return Meaning(KernelClass.COLLECTIVE, op, is_fused, is_piece)
    found = (
        kind for kind, pattern in COMPUTE.items() if pattern.search(name.removeprefix("void "))
    )
    return Meaning(next(found, KernelClass.OTHER))


def _operation(function: str) -> Op | None:
    if function.startswith("triton_"):  # Inductor names a kernel after the operations around it
        return None
    is_library = bool(LIBRARY.search(function))
    for op, pattern in (OPERATIONS | LIBRARY_OPERATIONS if is_library else OPERATIONS).items():
        if pattern.search(function):
            return op
    return Op.OTHER if is_library or OTHER_COLLECTIVE.search(function) else None
