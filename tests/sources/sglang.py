"""Everything that the SGLang adapter relies on."""

from tests.sources.needs import Need

CHECKED = ("0.5.3", "0.5.9")
SCHEDULING = "srt.managers.scheduler"
SCHEDULER, RESULT = f"{SCHEDULING}:Scheduler", f"{SCHEDULING}:GenerationBatchResult"
REQUEST = "srt.managers.schedule_batch:Req"
ARGUMENTS = "srt.server_args:ServerArgs | srt.arg_groups.fields.*:*"
SPECULATIVE = "srt.speculative"
NGRAM = f"{SPECULATIVE}.ngram_worker:NGRAMWorker"
EAGLE_V1 = f"{SPECULATIVE}.eagle_worker:EAGLEWorker"
EAGLE_V2 = f"{SPECULATIVE}.eagle_worker_v2:EAGLEWorkerV2"
NGRAM_INPUT = " | ".join(f"{SPECULATIVE}.ngram_{m}:NgramVerifyInput" for m in ("info", "utils"))
ONLY_V2, SECOND_GENERATION = "0.5.13", "0.5.6"

FINDING = [
    Need("", "__version__"),
    Need(
        SCHEDULING,
        "run_scheduler_process has sglang::scheduler{"
        " | configure_scheduler_process has sglang::scheduler{",
    ),
    Need(
        SCHEDULER,
        *("server_args", "spec_algorithm", "tp_worker", "draft_worker", "forward_ct"),
        "model_config",
        "event_loop_normal() has self.run_batch(batch)",
        "event_loop_normal has self.process_batch_result(batch, result)",
        "event_loop_overlap() has self.run_batch(batch)",
        "event_loop_overlap has self.process_batch_result(",
        "event_loop_overlap has .on_idle() | event_loop_overlap has .self_check_during_idle()",
        "event_loop_normal has .on_idle() | event_loop_normal has .self_check_during_idle()",
        "on_idle() | self_check_during_idle()",
    ),
    Need(SCHEDULER, "_record_scheduler_state_for_paused_engine()", since="0.5.23"),
    Need(f"{SPECULATIVE}.spec_info:SpeculativeAlgorithm", "NGRAM | name"),
    Need(
        ARGUMENTS,
        *("model_path", "tp_size", "pp_size", "dp_size", "ep_size"),
        "enable_dp_attention | attn_dp_size",
        *("dtype", "quantization", "max_running_requests", "disable_overlap_schedule"),
        *("disable_custom_all_reduce", "enable_torch_compile", "speculative_num_draft_tokens"),
        *("disable_cuda_graph", "moe_a2a_backend"),
    ),
    Need(ARGUMENTS, "speculative_moe_a2a_backend", since="0.5.9"),
    Need(ARGUMENTS, "disable_decode_cuda_graph", "disable_prefill_cuda_graph", since="1.0"),
    Need("srt.configs.model_config:ModelConfig", "hf_text_config", "dtype"),
    Need("srt.managers.tp_worker:TpModelWorker", "device", "model_runner"),
    Need(
        "srt.managers.tp_worker_overlap_thread:TpModelWorkerClient",
        *("device", "forward_thread"),
        before="0.5.3.post1",
    ),
]

COUNTING = [
    Need(
        SCHEDULER,
        *("run_batch(batch)", "process_batch_result(batch, result)"),
        "run_batch has self.forward_ct += 1 | _on_step_launch has self.forward_ct += 1",
    ),
    Need(
        "srt.managers.schedule_batch:ScheduleBatch",
        *("reqs", "forward_mode", "decoding_reqs", "extend_num_tokens", "is_extend_in_batch"),
    ),
    Need("srt.model_executor.forward_batch_info:ForwardMode", "is_decode()", "is_extend()"),
    Need(REQUEST, "rid", "origin_input_ids", "output_ids", "is_retracted", "finished_reason"),
    Need(REQUEST, "finished() has return self.finished_reason is not None"),
    Need(REQUEST, "finished_len", since="0.5.6"),
    # Where the result has no list, accepted drafts are the growth of the output, less one.
    Need(
        f"{SPECULATIVE}.eagle_info:EagleVerifyInput",
        "verify() has req.output_ids.append(",
        before=ONLY_V2,
    ),
    Need(NGRAM_INPUT, "verify()", "_fill_requests has req.output_ids.append(", before=ONLY_V2),
    Need(RESULT, "num_correct_drafts_per_req_cpu | accept_length_per_req_cpu", since="0.5.7"),
    Need(RESULT, "speculative_num_draft_tokens", since="0.5.12"),
    Need(RESULT, "can_run_cuda_graph"),
    Need(
        SCHEDULER,
        *("waiting_queue", "token_to_kv_pool_allocator", "tree_cache", "max_total_num_tokens"),
    ),
    *(
        Need(
            f"srt.mem_cache.allocator:{name} | srt.mem_cache.allocator.{module}:{name}",
            "available_size() has len(self.free_pages)",
        )
        for module, name in (
            ("token", "TokenToKVPoolAllocator"),
            ("paged", "PagedTokenToKVPoolAllocator"),
        )
    ),
    Need("srt.mem_cache.base_prefix_cache:BasePrefixCache", "evictable_size()"),
    Need(RESULT, "emitted_accept_tokens", since="1.0"),
]

PHASES = [
    Need("srt.model_executor.model_runner:ModelRunner", "forward(forward_batch)", "sample()"),
    Need(
        "srt.managers.tp_worker:TpModelWorker",
        "forward_batch_generation has self.model_runner.forward(",
        "forward_batch_generation has self.model_runner.sample(",
    ),
    Need(
        NGRAM,
        "speculative_num_draft_tokens | draft_token_num",
        "_update_ngram_corpus() | _update_ngram_cache()",
        "_prepare_draft_tokens() has return (req_drafts, mask)",
        "_prepare_for_speculative_decoding() has self._prepare_draft_tokens(",
        "forward_batch_generation has self._prepare_for_speculative_decoding(",
        "forward_batch_generation has self._update_ngram_c",
    ),
    # MTP runs in the EAGLE workers.
    *(
        Need(
            worker,
            *("topk", "speculative_num_steps", "speculative_num_draft_tokens"),
            *("draft()", "forward_draft_extend()", "forward_draft_extend_after_decode()"),
            "forward_batch_generation has self.draft(",
            "forward_batch_generation has self.forward_draft_extend(",
            "forward_batch_generation has self.forward_draft_extend_after_decode(",
            "verify has self.target_worker.forward_batch_generation(",
            "verify has spec_info.verify(",
            since=since,
            before=ONLY_V2,
        )
        for worker, since in (
            (EAGLE_V1, "0"),
            (f"{SPECULATIVE}.standalone_worker:StandaloneWorker", "0"),
            (f"{SPECULATIVE}.multi_layer_eagle_worker:MultiLayerEagleWorker", "0.5.9"),
        )
    ),
    *(
        need
        for module, worker, drafter, since in (
            ("eagle", "EAGLE", "Eagle", SECOND_GENERATION),
            ("standalone", "Standalone", "Standalone", "0.5.9"),
            ("multi_layer_eagle", "MultiLayerEagle", "MultiLayerEagle", "0.5.9"),
        )
        for need in (
            Need(
                f"{SPECULATIVE}.{module}_worker_v2:{worker}WorkerV2",
                *("topk", "speculative_num_steps", "speculative_num_draft_tokens", "draft_worker"),
                "forward_batch_generation has self.draft_worker.draft(",
                "forward_batch_generation has self.draft_worker._draft_extend_for_decode(",
                since=since,
            ),
            Need(
                f"{SPECULATIVE}.{module}_worker_v2:{drafter}DraftWorker",
                *("draft()", "_draft_extend_for_decode()", "_draft_extend_for_prefill()"),
                since=since,
            ),
        )
    ),
    Need(
        f"{SPECULATIVE}.eagle_info:EagleVerifyInput",
        "sample()",
        since=SECOND_GENERATION,
        before="0.5.14",
    ),
    *(
        Need(places, "eagle_sample | accept_draft_tree", since="0.5.14")
        for places in (
            f"{SPECULATIVE}.ngram_worker",
            f"{SPECULATIVE}.eagle_worker_common | {SPECULATIVE}.eagle_worker_v2",
            f"{SPECULATIVE}.eagle_worker_common | {SPECULATIVE}.multi_layer_eagle_worker_v2",
        )
    ),
    Need(f"{SPECULATIVE}.eagle_post_verify_graphs:EaglePostVerifyGraphs", "run()", since="1.0"),
    Need(
        "srt.distributed.parallel_state:GroupCoordinator",
        *("ranks", "all_reduce(input_)", "all_gather(input_)"),
    ),
]

NEEDS = FINDING + COUNTING + PHASES
