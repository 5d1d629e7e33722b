"""What a kernel is taken for. The names follow the sources of the engines and their libraries."""

import pytest

from specprof.collectors.probe.kernel_names import meaning_of
from specprof.records import KernelClass, Op
from tests.support.paths import CASES
from tests.support.traces import GEMM, Trace, report_on

NAMES_BY_KIND = [
    (
        Op.ALL_REDUCE,
        """ncclKernel_AllReduce_RING_LL_Sum_float ncclDevKernel_AllReduce_Sum_bf16_RING_LL
        ncclSymkDevKernel_AllReduce_AGxLL_R vllm::cross_device_reduce_1stage<half,2>
        _ZN5aiter26cross_device_reduce_2stageIDF16bLi8EEEvPNS_8RankDataE allreduce_prototype_twoshot
        all_reduce_1shot_push_kernel two_shot_all_reduce_kernel_inplace one_shot_all_reduce_kernel
        pcie_ipc::anything ipc_rsag_push_kernel ipc_topo_rsag8_kernel ipc_tp2_remote_push_kernel
        push_oneshot_param_kernel ce_add_kernel gloo:all_reduce _C::shm_allreduce
        sglang::inkling_multimem_push_oneshot_kernel userbuffers_fp16_sum_inplace_gpu_mc
        kernel_cutlass_kernel_b12xcommroce_oneshot_cute_RoceOneshotLaunch_object_at__ptri32gmem
        kernel_cutlass_kernel_b12xcommpcie_twoshot_cute_TwoShotLaunch_object_at__ptri32gmem""",
    ),
    (
        "fused",
        """allreduce_fusion_kernel_oneshot_lamport allreduce_fusion_kernel_twoshot_sync
        oneshotAllreduceFusionKernel twoshotAllreduceKernel moe_finalize_all_reduce_kernel
        sglang::inkling_ar_sconv_norm_kernel kernel_cake_fp8_rowwise_gemm_allreduce_0882
        userbuffers_fp16_sum_gpu_mc_rmsnorm trtllm_mnnvl_ar_mhc_post::arMhcPostRowSplitKernel
        kernel_cutlass_kernel_b12xcommpcie_oneshot_cute_FusedOneshotLaunch_object_at__ptri32""",
    ),
    (
        Op.ALL_GATHER,
        """ncclDevKernel_AllGather_RING_LL cross_device_all_gather gloo:all_gather
        pcie_ipc::all_gather::detail::flat_push_kernel direct_dcp_q_gather_multimem_kernel
        sglang::nvlink_push_kernel<half,false,(sglang::Primitive)2,8u,true>""",
    ),
    (
        Op.ALL_TO_ALL,
        """kernels::moe_comm::moeA2ADispatchKernel<8> kernels::moe_comm::moeA2ACombineKernel_Cft
        deep_ep::internode_ll::dispatch<true> deep_ep::elastic::dispatch_impl<1>
        deep_ep::elastic::combine_impl<16> deep_ep::intranode::cached_notify_combine<8>""",
    ),
    (Op.REDUCE_SCATTER, "ncclDevKernel_ReduceScatter_Sum_f32 cross_device_reduce_scatter"),
    (Op.REDUCE_SCATTER, "sglang::nvlink_pull_kernel<half,false,(sglang::Primitive)1,true,2u>"),
    (Op.SEND_RECV, "ncclKernel_SendRecv_RING_SIMPLE_Sum_int8_t gloo:recv"),
    (Op.REDUCE, "ncclDevKernel_Reduce_Sum_f32_RING_LL"),
    (Op.OTHER, "ncclDevKernel_Generic mnnvl_lamport_kernel minimax_reduce_rms beam::finishTwoshot"),
    (
        KernelClass.ATTENTION,
        """fmhaSm100aKernel_QkvE4m3 paged_attention_ll4mi_reduce_kernel
        cutlass::device_kernel<flash::FlashAttnFwdSm90<cutlass::gemm::Shape>>
        flashinfer::BatchDecodeWithPagedKVCacheKernel""",
    ),
    (KernelClass.MOE, "fused_moe_kernel _matmul_ogs_NNT_bf16 moe::dev::routing::routingKernel"),
    (KernelClass.MOE, "moe_comm::moeA2APrepareDispatchKernel _fused_moe_lora_one_shot_kernel"),
    (KernelClass.GEMM, "nvjet_tst_64x64 Cijk_Alik_Bljk_BBS sm90_xmma_gemm_bf16 marlin::Marlin"),
    (
        KernelClass.OTHER,
        """triton_poi_fused_add_all_reduce_0 at::native::reduce_kernel<512>
        at::native::vectorized_gather_kernel softmax<cub::BlockAllReduce> vllm::rms_norm_kernel
        trtllm_allreduce::reduce_fusion::rms_norm_kernel deep_ep::layout::get_dispatch_layout
        kernel_cutlass_kernel_Softmax_object_at__WarpAllReduce""",
    ),
]


def test_kernel_families():
    expected = [(name, kind) for kind, names in NAMES_BY_KIND for name in names.split()]
    for name, kind in expected:
        meaning = meaning_of(f"void {name}(Params)")
        if kind == "fused":
            assert (meaning.op, meaning.is_fused) == (Op.ALL_REDUCE, True), name
        else:
            assert (meaning.kernel_class if meaning.op is None else meaning.op) is kind, name
            assert not meaning.is_fused, name


FUSION = "flashinfer::trtllm_allreduce_fusion::"
LAMPORT = f"{FUSION}allreduce_fusion_kernel_oneshot_lamport"
PATTERN = f"({FUSION}AllReduceFusionPattern)"
MNNVL = "flashinfer::trtllm_mnnvl_allreduce::"


@pytest.mark.parametrize(
    ("name", "is_fused"),
    [
        (f"{LAMPORT}<{PATTERN}0, __nv_bfloat16, 8, false, false>({FUSION}Params<half>)", False),
        (f"{LAMPORT}<{PATTERN}1, __nv_bfloat16, 8, false, false>({FUSION}Params<half>)", True),
        (f"{LAMPORT}<{PATTERN}10, __nv_bfloat16, 8, false, false>(P)", True),
        (f"{LAMPORT}<{PATTERN}0, __nv_bfl", False),
        (f"{LAMPORT}<{PATTERN}0", True),
        ("ar_fusion::allreduce_fusion_kernel_twoshot_sync<(Pattern)0, half, 8, false>(P)", False),
        (f"{MNNVL}oneshotAllreduceFusionKernel<(unsigned char)8, half, false, (Q)0>(P)", False),
        (f"{MNNVL}oneshotAllreduceFusionKernel<(unsigned char)8, half, true, (Q)0>(P)", True),
        (f"{MNNVL}oneshotAllreduceFusionKernel<8, pair<half, 0>, (bool)1>(P)", True),
        (f"{MNNVL}oneshotAllreduceFusionKernel<8, half, (bool)0>(P)", False),
        ("kernels::mnnvl::oneshotAllreduceFusionKernel<8, half, (ar_fusion::Pattern)0>(P)", False),
        (f"{MNNVL}twoshotAllreduceKernel<(unsigned char)8, half, true, float4>(P)", False),
        (f"{MNNVL}twoshotAllreduceKernel<(unsigned char)8, half, false, float4>(P)", True),
        ("kernels::twoShotAllReduceKernel<half, 8, true, false, false, false>(P)", False),
        ("sglang::nvlink_pull_kernel<half, false, (sglang::Primitive)3, true, 2u>(P)", False),
        ("sglang::nvlink_push_kernel<half, true, (sglang::Primitive)3, 8u, true>(P)", True),
    ],
)
def test_template_arguments_tell_a_plain_all_reduce_from_a_fused_one(name, is_fused):
    meaning = meaning_of(f"void {name}")
    assert (meaning.op, meaning.is_fused) == (Op.ALL_REDUCE, is_fused)


def test_a_norm_across_ranks_is_a_fused_collective():
    meaning = meaning_of("void sglang::parallel_qknorm_across_head<Trait>(Params)")
    assert (meaning.op, meaning.is_fused) == (Op.OTHER, True)


def test_a_norm_that_waits_for_the_sum_ends_its_all_reduce(tmp_path):
    send, norm = f"{MNNVL}twoshotAllreduceKernel<8, half, false>(P)", f"{MNNVL}rmsNormLamport<half>"
    trace = Trace()
    trace.launch([(send, 10), (norm, 30), (GEMM, 50)] * 3)
    total = report_on(trace.save(tmp_path / "trace.json"))["collectives"]["all_reduce"]
    assert (total["calls"], total["total_ms"], total["transfer_is_upper_bound"]) == (3, 0.12, True)


def test_the_pcie_one_shot_all_reduce():
    report = report_on(CASES / "inputs/trace_pcie_oneshot.json")

    assert report["collectives"]["all_reduce"]["calls"] == 96
    assert report["budget_ms"]["transfer"] == pytest.approx(7.6)
    assert report["transfer_is_upper_bound"] is True
