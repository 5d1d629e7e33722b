"""Everything that the vLLM adapter relies on."""

from tests.sources.needs import Need

CHECKED = ("0.10.2", "0.13.0", "0.20.0", "0.30.0", "0.33.0")
ONLY_V2 = "0.34"
CORE, SCHEDULER = "v1.engine.core:EngineCoreProc", "v1.core.sched.scheduler:Scheduler"
WORKERS = "v1.executor.multiproc_executor:WorkerProc"
WRAPPER = "v1.worker.worker_base:WorkerWrapperBase | worker.worker_base:WorkerWrapperBase"
OWN_WORKER = (
    "v1.executor.uniproc_executor:UniProcExecutor | executor.uniproc_executor:UniProcExecutor"
)
WORKER = "v1.worker.gpu_worker:Worker"
V1, V2 = "v1.worker.gpu_model_runner", "v1.worker.gpu.model_runner"
V1_RUNNER, V2_RUNNER = f"{V1}:GPUModelRunner", f"{V2}:GPUModelRunner"
V2_DRAFTERS = "v1.worker.gpu.spec_decode"
LLAMA = "model_executor.models.llama:LlamaForCausalLM"
SCHEDULED = "v1.core.sched.output:SchedulerOutput"

FINDING = [
    Need("", "__version__"),
    Need(
        "utils | utils.system_utils",
        "set_process_title has {prefix}::{name} | set_process_title has PREFIX}::{name}",
    ),
    Need(CORE, "run_engine_core has EngineCore'", "run_busy_loop()"),
    Need(CORE, "vllm_config", "scheduler", "model_executor"),
    Need(WORKERS, "setup_proc_title_and_log_prefix has 'Worker'", since="0.10.2"),
    Need(
        WORKERS,
        "worker",
        # Each call looks the method up again, so a late hook is seen.
        "worker_busy_loop() has getattr(self.worker, method)"
        " | _execute_worker_rpc has getattr(self.worker, method)",
        "worker_busy_loop()",
    ),
    Need(OWN_WORKER, "driver_worker", "collective_rpc has run_method(self.driver_worker"),
    Need(WRAPPER, "worker", "vllm_config", "__getattr__ has getattr(self.worker"),
    Need(WORKER, "model_runner", "execute_model(scheduler_output)", "execute_dummy_batch()"),
]

SETTINGS = [
    Need(
        "config:VllmConfig",
        *("model_config", "parallel_config", "scheduler_config", "speculative_config"),
        *("device_config", "compilation_config"),
    ),
    Need("config:ModelConfig", "model", "max_model_len", "enforce_eager", "quantization"),
    Need(
        "config:ParallelConfig",
        *("tensor_parallel_size", "pipeline_parallel_size", "data_parallel_size"),
        *("disable_custom_all_reduce", "world_size"),
    ),
    Need("config:ParallelConfig", "all2all_backend", since="0.13"),
    Need("config:ParallelConfig", "all2all_timeout_seconds", since="0.36"),
    Need("config:SchedulerConfig", "max_num_seqs", "async_scheduling"),
    Need(
        "config:SpeculativeConfig",
        *("method", "num_speculative_tokens", "prompt_lookup_min", "prompt_lookup_max"),
    ),
    Need("config:ModelConfig", "hf_text_config", "dtype"),
    Need("config:CUDAGraphMode", "NONE", "PIECEWISE", "FULL"),
    Need("forward_context", "set_forward_context() has cudagraph_runtime_mode: CUDAGraphMode"),
    Need("config:DeviceConfig", "device_type"),
    Need("config:CompilationConfig", "mode | level"),
]

COUNTING = [
    Need(CORE, "step has self.scheduler.update_from_output(scheduler_output, model_output)"),
    Need(
        CORE,
        "step_with_batch_queue has self.scheduler.update_from_output(scheduler_output, model_",
    ),
    Need(
        SCHEDULER,
        "update_from_output(scheduler_output, model_runner_output)",
        "update_from_output has len(generated_token_ids) - ",
        "update_from_output has len(scheduled_spec_token_ids)",
        "update_from_output has return engine_core_outputs",
        "requests",
        "has_unfinished_requests()",
    ),
    Need(
        SCHEDULED,
        *("total_num_scheduled_tokens", "num_scheduled_tokens", "scheduled_spec_decode_tokens"),
        "scheduled_cached_reqs",
    ),
    Need("v1.core.sched.output:CachedRequestData", "num_computed_tokens has list[int]"),
    Need("v1.outputs:ModelRunnerOutput", "req_ids", "sampled_token_ids has : list["),
    Need("v1.request:Request", "is_finished()"),
    Need(
        "v1.request:Request",
        *("_all_token_ids", "num_tokens has return len(self._all_token_ids)"),
        *("_output_token_ids", "num_output_tokens has return len(self._output_token_ids)"),
    ),
    Need("v1.request:Request", "status", "is_finished has RequestStatus.is_finished(self.status)"),
    Need("v1.request:Request", "num_stale_output_tokens", "drop_stale_output", since="0.30"),
    Need(SCHEDULED, "num_invalid_spec_tokens", since="0.14", before="0.35"),
    Need("v1.outputs:ModelRunnerOutput", "num_drafted_tokens_per_req has list[int]", since="0.35"),
    Need(SCHEDULER, "use_v2_model_runner", since="0.12", before=ONLY_V2),
    Need(
        "v1.core.sched.async_scheduler:AsyncScheduler",
        "_update_after_schedule has [-1] * | __init__ has [-1] *",
        since="0.12",
    ),
    Need(SCHEDULER, "waiting", "kv_cache_manager", "running"),
    # A scheduler that runs a request has an unfinished one, unless it is paused.
    Need(SCHEDULER, "get_request_counts has return (len(self.running),"),
    Need(SCHEDULER, "get_num_unfinished_requests has self._pause_state ==", since="0.20"),
    Need(SCHEDULER, "_pause_state", since="0.20"),
    Need("v1.core.sched.interface:PauseState", "UNPAUSED has 0", since="0.20"),
    Need("v1.core.kv_cache_manager:KVCacheManager", "usage has self.block_pool.get_usage()"),
    Need("v1.engine:EngineCoreOutputs", "scheduler_stats"),
    Need("v1.metrics.stats:SchedulerStats", "spec_decoding_stats"),
    Need("v1.spec_decode.metrics:SpecDecodingStats", "num_draft_tokens", "num_accepted_tokens"),
]

V1_PHASES = [
    Need(V1_RUNNER, "get_model()", "execute_model has self.model.compute_logits(", before=ONLY_V2),
    Need(
        "compilation.breakable_cudagraph:BreakableCUDAGraphCapture",
        "replay()",
        "num_graphs",
        since="0.30",
    ),
    Need(V1, "set_forward_context", before=ONLY_V2),
    Need(
        V1_RUNNER,
        *(
            "execute_model has with set_forward_context(",
            "execute_model has cudagraph_runtime_mode=",
        ),
        before=ONLY_V2,
    ),
    Need(V1_RUNNER, "execute_model has self.propose_draft_token_ids(", before="0.11.1"),
    Need(V1_RUNNER, "sampler", "rejection_sampler", before="0.10.2"),
    Need("v1.sample.sampler:Sampler", "forward()", before="0.10.2"),
    Need(
        V1_RUNNER,
        "_sample()",
        "execute_model has self._sample( | sample_tokens has self._sample(",
        since="0.10.2",
        before=ONLY_V2,
    ),
    Need(
        V1_RUNNER,
        "_model_forward()",
        "execute_model has self._model_forward(",
        "sample_tokens has self.propose_draft_token_ids(",
        since="0.11.1",
        before=ONLY_V2,
    ),
    # Every proposer runs inside the one method that is timed.
    *(
        Need(V1_RUNNER, f"propose_draft_token_ids has {code}", since=since, before=before)
        for code, since, before in (
            ("== 'ngram'", "0", ONLY_V2),
            (".use_eagle()", "0", ONLY_V2),
            ("MedusaProposer", "0", "0.31"),
            ("SuffixDecodingProposer", "0.12", ONLY_V2),
            ("DraftModelProposer", "0.16", ONLY_V2),
            ("NgramProposerGPU", "0.20", ONLY_V2),
        )
    ),
    Need(
        "config:SpeculativeConfig",
        *("use_eagle has 'eagle3'", "use_eagle has mtp'"),
        before=ONLY_V2,
    ),
]

V2_PHASES = [
    Need(V2, "set_forward_context", since="0.12"),
    Need(
        V2_RUNNER,
        *("get_model()", "cudagraph_manager", "speculator", "sample()"),
        "execute_model() has with set_forward_context(",
        "execute_model has self.cudagraph_manager.run_fullgraph("
        " | execute_model has self.cudagraph_manager.run(",
        "sample_tokens has self.sample(",
        "sample has self.model.compute_logits( | sample has .compute_sample_logits(",
        "sample_tokens has self.speculator.propose( | propose_draft has self.speculator.propose(",
        since="0.12",
    ),
    Need("v1.worker.gpu.cudagraph_utils:CudaGraphManager", "run_fullgraph() | run()", since="0.12"),
    Need(
        f"{V2_DRAFTERS}.eagle.speculator:EagleSpeculator | {V2_DRAFTERS}.eagle:EagleSpeculator",
        "propose()",
        since="0.12",
    ),
    Need(f"{V2_DRAFTERS}.mtp.speculator:MTPSpeculator", "propose()", since="0.30"),
    Need(V2_RUNNER, "model_state", "sample has self.model.compute_logits_local(", since="0.30"),
    Need(LLAMA, "compute_logits_local()", since="0.30"),
    Need(
        "v1.worker.gpu.model_states.interface:ModelState", "compute_sample_logits()", since="0.35"
    ),
    Need(f"{V2_DRAFTERS}.speculator:DraftModelSpeculator", "prepare_propose()", since="0.35"),
]

COLLECTIVES = [
    Need(LLAMA, "compute_logits()"),
    Need(
        "distributed.parallel_state:GroupCoordinator",
        *("ranks", "_all_reduce_out_place(input_)", "_all_gather_out_place(input_)"),
        "all_reduce has self._all_reduce_out_place(",
        "all_gather has self._all_gather_out_place(",
    ),
]

TRIAL = [
    Need(CORE, "step has self.scheduler.schedule(", since="0.33"),
    Need(CORE, "step_with_batch_queue has self.scheduler.schedule(", since="0.33"),
    Need(
        SCHEDULER,
        *("num_spec_tokens", "has_mamba_layers", "dynamic_sd_lookup"),
        "schedule() has self.dynamic_sd_lookup[len(num_scheduled_tokens)]",
        "schedule has num_spec_tokens_to_schedule=num_spec_tokens_to_schedule",
        since="0.33",
    ),
    Need(SCHEDULED, "num_spec_tokens_to_schedule", since="0.33"),
    Need(
        "v1.core.sched.async_scheduler:AsyncScheduler",
        "_update_after_schedule has [-1] * scheduler_output.num_spec_tokens_to_schedule",
        since="0.33",
    ),
    Need("config:CompilationConfig", "cudagraph_mode", since="0.33"),
    # A refusal whose name has gone would let its servers through.
    Need("config:VllmConfig", "kv_transfer_config", "ec_transfer_config", since="0.33"),
    Need("config:KVTransferConfig", "kv_connector", since="0.33"),
    Need("config:ECTransferConfig", "ec_connector", since="0.33"),
    Need(
        "config:ParallelConfig",
        *("decode_context_parallel_size", "prefill_context_parallel_size"),
        "enable_expert_parallel",
        since="0.33",
    ),
    Need(
        "config:ModelConfig",
        *("is_hybrid", "is_attention_free", "is_encoder_decoder", "is_diffusion"),
        since="0.33",
    ),
    Need(
        "config:SpeculativeConfig",
        *("enable_adaptive_verification", "parallel_drafting", "rejection_sample_method"),
        "num_speculative_tokens_per_batch_size",
        since="0.33",
    ),
    Need("config:SpeculativeConfig", "use_heterogeneous_vocab", since="0.33", before=ONLY_V2),
    Need("config:SpeculativeConfig", "custom_method", since="0.35"),
    Need(
        "envs", "environment_variables has VLLM_USE_V2_MODEL_RUNNER", since="0.33", before=ONLY_V2
    ),
]

NEEDS = FINDING + SETTINGS + COUNTING + V1_PHASES + V2_PHASES + COLLECTIVES + TRIAL
