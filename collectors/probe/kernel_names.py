"""What a kernel does, going by its name. docs/reference/traces.md lists the families.

The probe takes this module into the server, so it uses the standard library alone, and compiles
no pattern until a name needs it.
"""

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


# These bear a collective's name, but neither send nor wait. Inductor names a kernel after the
# operations around it.
LOCAL = (
    r"^triton_|lamport_?init|(prepare|stage|quantize)_?(dispatch|combine)|sanitize_?expert"
    r"|reduce_fusion::rms_\w*norm_kernel|KimiTopK"
)
# The first match wins: `cross_device_reduce_scatter` is no all-reduce.
OPERATIONS = (
    (Op.REDUCE_SCATTER, r"reduce_?scatter"),
    (Op.ALL_REDUCE, r"all_?reduce|cross_device_reduc"),
    (Op.ALL_GATHER, r"all_?gather|gather_multimem"),
    (
        Op.ALL_TO_ALL,
        r"all_?(to|2)_?all|(moe|ipc_|ulysses_)a2a|Ep(Dispatch|Combine)"
        r"|(_ep|mooncake)::.*(dispatch|combine)(_impl|_kernel|_low_precision)?$"
        r"|\b(dispatch_output_lse|wait_lse_combine)_kernel",
    ),
    (Op.BARRIER, r"(^|symmetric_memory::)barrier_kernel$|deep_ep::.*barrier"),
    (Op.OTHER, r"\b(oneshot|finalizeScatter|finishTwoshot|ergo::scatter)$"),
    # Only now the families whose kernels are all-reduces unless they say otherwise.
    (
        Op.ALL_REDUCE,
        r"(pcie|roce|multimem|push|blockscale)_(\w+_)?(one|two|[12])_?shot"
        r"|pcie_ipc|\bipc_(topo_)?rsag|\bipc_tp2_remote_push"
        r"|\bce_(add|copy|publish_flag|wait_flag)_kernel|rmsNormLamport|mnnvl_(ar_|cutedsl)"
        r"|inkling_ar_|gemm_rs_ar|userbuffers_fp16_sum(?!.*_(ag|rs))"
        r"|b12xcommpcie_(dma|hierarchical|island)",
    ),
)
# These words name a collective only where a communication library says them.
LIBRARY = r"[nr]ccl|msccl|^gloo:|::shm_"
LIBRARY_OPERATIONS = (
    (Op.SEND_RECV, r"send|recv"),
    (Op.BROADCAST, r"broadcast"),
    (Op.GATHER, r"gather"),
    (Op.REDUCE, r"reduce"),
    (Op.BARRIER, r"barrier"),
)
OTHER_COLLECTIVE = (
    r"multimem|lamport|nvshmem|userbuffers|b12xcomm|minimax_reduce_|dpx_pair::"
    r"|parallel_qknorm_across_head|\bnvlink_pu(sh|ll)_kernel"
)
FUSED = (
    r"fus(ed|ion)|norm|moe_?finalize|gem[mv]|matmul|mhc|conv|inkling_ar_|mnnvl_cutedsl"
    r"|twoshotAllreduceKernel"
)
# MNNVL's fused all-reduces send in one kernel, and wait for the sum in the norm that follows.
PIECE = (
    r"\bce_(add|copy|publish_flag|wait_flag)_kernel|pcie_ipc(_ce_|::.*copy_engine_)"
    r"|b12xcommpcie_dma|rmsNormLamport|mnnvl_allreduce::RMSNorm|mnnvl_cutedsl(?!.*all_?gather)"
    r"|(?-i:twoshotAllreduceKernel)|twoshot_allreduce_kernel|finalizeScatter|finishTwoshot"
)
# One template can make both a fused all-reduce and a plain one. For each such function, the
# position of the argument that decides, and its values in the plain one.
PLAIN_INSTANCES = {
    "allreduce_fusion_kernel_oneshot_lamport": (0, {"0", "kAllReduce"}),
    "allreduce_fusion_kernel_twoshot_sync": (0, {"0", "kAllReduce"}),
    "oneshotAllreduceFusionKernel": (2, {"false", "0", "kAllReduce"}),
    "twoshotAllreduceKernel": (2, {"true"}),  # it waits for the sum itself
    "twoShotAllReduceKernel": (5, {"false"}),  # it adds no residual
}
# SGLang's `nvlink_*_kernel<T, has a residual, primitive, ...>`.
NVLINK_FUNCTIONS = ("nvlink_push_kernel", "nvlink_pull_kernel")
NVLINK_PRIMITIVES = {"1": Op.REDUCE_SCATTER, "2": Op.ALL_GATHER, "3": Op.ALL_REDUCE}
# In this order, since attention and expert kernels are built from GEMM templates.
COMPUTE = {
    KernelClass.ATTENTION: (
        r"attention|attn|fmha|flash_?(fwd|mla)|flash::|(?<![a-z])mla(?![a-z])|reshape_and_cache"
        r"|store_kvcache|With(Paged|Ragged)KVCache|MergeStates|^_fwd_(grouped_)?kernel"
    ),
    KernelClass.MOE: (
        r"moe|expert|matmul_ogs|finalize_matmul_scatter|routing|topk_?(softmax|gating)"
        r"|grouped_?gemm|GroupProblemShape|^bmm_\w*E\dm\d"
    ),
    KernelClass.GEMM: (
        r"gemm|gemv|matmul|^Cijk_|nvjet|cublas|marlin|machete|scaled_mm|splitK|^triton_tem_.*mm"
    ),
}


@lru_cache(maxsize=4096)
def meaning_of(name: str, stated_op: str = "") -> Meaning:
    """`stated_op` is what torch.distributed says that it launched, where it does."""
    name = name.replace("(anonymous namespace)::", "").replace("<unnamed>::", "")
    name = name.removeprefix("void ")
    # A compute kernel's arguments can name a reduction within its own block. The CuTe DSL
    # writes them after `_object_at`.
    function = re.split(r"[<(]|_object_at", name, maxsplit=1)[0]
    rest, function = name[len(function) :], function.strip()
    op = _operation(function)
    if op is None:
        found = (kind for kind, pattern in COMPUTE.items() if _has(pattern, name))
        return Meaning(next(found, KernelClass.OTHER))
    if op in (Op.OTHER, Op.SEND_RECV) and stated_op:
        op = _operation(f"nccl {stated_op}")

    own_name, arguments = function.rpartition("::")[2], dict(enumerate(_template_arguments(rest)))
    if own_name in NVLINK_FUNCTIONS:
        op = NVLINK_PRIMITIVES.get(arguments.get(2, ""), op)
        return Meaning(KernelClass.COLLECTIVE, op, is_fused=arguments.get(1) == "true")
    if own_name in PLAIN_INSTANCES:
        position, plain_values = PLAIN_INSTANCES[own_name]
        if arguments.get(position) in plain_values:
            return Meaning(KernelClass.COLLECTIVE, op)
    return Meaning(KernelClass.COLLECTIVE, op, _has(FUSED, function), _has(PIECE, function))


def _has(pattern: str, text: str) -> bool:
    return re.search(pattern, text, re.IGNORECASE) is not None


def _operation(function: str) -> Op | None:
    if _has(LOCAL, function):
        return None
    is_library = _has(LIBRARY, function)
    for op, pattern in OPERATIONS + LIBRARY_OPERATIONS if is_library else OPERATIONS:
        if _has(pattern, function):
            return op
    return Op.OTHER if is_library or _has(OTHER_COLLECTIVE, function) else None


def _template_arguments(text: str) -> list[str]:
    """Of `<a, b>(...)`, without casts and namespaces. One that is cut short is left out."""
    if not text.startswith("<"):
        return []
    # Demanglers differ in how they write a truth value.
    text = text.replace("(bool)0", "false").replace("(bool)1", "true")
    arguments, depth, start = [], 0, 1
    for at, character in enumerate(text):
        if character in "<(":
            depth += 1
        elif character in ">)":
            depth -= 1
        if depth == 0 or (depth == 1 and character == ","):
            arguments.append(re.split(r"[):]", text[start:at])[-1].strip())
            start = at + 1
        if depth == 0:
            break
    return arguments
