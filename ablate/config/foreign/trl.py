"""The settings of TRL's `GRPOConfig`, of its `trl grpo` command, and of PEFT's `LoraConfig`."""

from ablate.config.foreign.rows import (
    ANYTHING,
    COUNT,
    FLAG,
    INTEGER,
    NUMBER,
    ON_POLICY,
    SHUFFLING,
    TEXT,
    TEXTS,
    Chosen,
    Converted,
    Copied,
    Ignored,
    Library,
    Row,
    Unsupported,
    each_of,
    or_null,
)

_UNSET: tuple[object, ...] = (None, {}, [])
_OFF = (False, None)
_BATCH = (
    "A step has train.prompts_per_step × train.group_size completions, in train.minibatches updates. "
    "train.micro_batch_tokens bounds the memory"
)
_IMPORTANCE = "Use objective.importance_cap, with objective.importance_level and objective.importance_mode"
_PRECISION = "Use model.dtype"

_LENGTH: dict[str, Row] = {
    "max_steps": Converted(
        -1,
        INTEGER,
        "Use train.steps, which counts rollouts and not updates: divide by train.updates_per_rollout and by "
        "train.minibatches",
    ),
    "num_train_epochs": Converted(3.0, NUMBER, "Use train.epochs"),
    "per_device_train_batch_size": Converted(8, COUNT, _BATCH),
    "gradient_accumulation_steps": Converted(1, COUNT, _BATCH),
    "generation_batch_size": Converted(None, or_null(COUNT), _BATCH),
    "steps_per_generation": Converted(None, or_null(COUNT), _BATCH),
    "world_size": Converted(1, COUNT, "Use processes, which never changes the size of a step"),
    "num_generations": Copied(8, "train.group_size", COUNT),
    "num_iterations": Copied(1, "train.updates_per_rollout", COUNT),
    "shuffle_dataset": SHUFFLING,
    "accelerator_config.split_batches": Unsupported("It changes what the batch size counts", _OFF),
    **each_of(
        "accelerator_config accelerator_config.gradient_accumulation_kwargs*", Unsupported("It is not read", _UNSET)
    ),
    "resume_from_checkpoint": Unsupported(
        "ablate cannot take over TRL's optimiser. Start from its model.path", (None, False)
    ),
    "load_best_model_at_end": Unsupported("ablate keeps the weights of the last step", _OFF),
}

_OPTIMISER: dict[str, Row] = {
    "learning_rate": Copied(1e-6, "train.learning_rate"),
    "optim": Chosen(
        "adamw_torch_fused",
        {
            "adamw_torch_fused": {"train.optimizer": "adamw"},
            "adamw_torch": {"train.optimizer": "adamw"},
            "sgd": {"train.optimizer": "sgd"},
        },
        "Use train.optimizer",
    ),
    "adam_beta1": Copied(0.9, "train.adam_beta1"),
    "adam_beta2": Copied(0.999, "train.adam_beta2"),
    "adam_epsilon": Copied(1e-8, "train.adam_epsilon"),
    "weight_decay": Copied(0.0, "train.weight_decay"),
    "max_grad_norm": Converted(1.0, or_null(NUMBER), "Use train.max_grad_norm"),
    "lr_scheduler_type": Chosen(
        "linear",
        {
            "linear": {"train.schedule": "linear"},
            "cosine": {"train.schedule": "cosine"},
            "constant": {"train.schedule": "constant"},
            "constant_with_warmup": {"train.schedule": "constant"},
        },
        "Use train.schedule",
    ),
    "warmup_steps": Converted(0, NUMBER, "Use train.warmup_steps"),
    "warmup_ratio": Converted(None, or_null(NUMBER), "Use train.warmup_share"),  # of transformers 4
    **each_of("lr_scheduler_kwargs lr_scheduler_kwargs.*", Unsupported("train.schedule takes no options", _UNSET)),
    **each_of("optim_args optim_target_modules", Unsupported("train.optimizer takes no such options")),
    "deepspeed": Unsupported("Its file may replace the optimiser and the schedule. train.sharding=fsdp shards a model"),
}

_SAMPLING: dict[str, Row] = {
    "temperature": Copied(1.0, "train.temperature"),
    "max_completion_length": Copied(512, "train.max_new_tokens", COUNT),
    "max_prompt_length": Unsupported("ablate never cuts a prompt"),  # of earlier releases
    "top_p": Unsupported(f"{ON_POLICY}. eval.top_p is for tests", (1.0, None)),
    "top_k": Unsupported(ON_POLICY, (0, None, -1)),
    "min_p": Unsupported(ON_POLICY, (None, 0)),
    "repetition_penalty": Unsupported(ON_POLICY, (1.0,)),
    "vllm_structured_outputs_regex": Unsupported(ON_POLICY),
    **each_of(
        "generation_kwargs generation_kwargs.*", Unsupported(f"{ON_POLICY}. train.stop sets stop strings", _UNSET)
    ),
    "chat_template_kwargs": Unsupported("Write it as a mapping, which becomes prompt.chat_template_kwargs", _UNSET),
    "chat_template_kwargs.*": Converted(None, ANYTHING, "Use prompt.chat_template_kwargs"),
    "use_vllm": Converted(False, FLAG, "Use engine=vllm"),
    "vllm_importance_sampling_correction": Converted(True, FLAG, _IMPORTANCE),
    "vllm_importance_sampling_mode": Converted("sequence_mask", TEXT, _IMPORTANCE),
    "vllm_importance_sampling_clip_max": Converted(3.0, or_null(NUMBER), _IMPORTANCE),
    "vllm_importance_sampling_clip_min": Converted(None, or_null(NUMBER), "Importance weights have no lower bound"),
    "vllm_importance_sampling_cap": Converted(None, or_null(NUMBER), _IMPORTANCE),
}

_LOSS: dict[str, Row] = {
    "loss_type": Chosen(
        "dapo",
        {
            "grpo": {"objective.aggregation": "sequence_mean"},
            "dapo": {"objective.aggregation": "token_mean"},
            "bnpo": {"objective.aggregation": "token_mean"},
            "dr_grpo": {"objective.aggregation": "constant"},
            "luspo": {"objective.aggregation": "sequence_sum"},
            "cispo": {"objective.aggregation": "token_mean", "objective.surrogate": "capped_weight"},
            "sapo": {"objective.aggregation": "sequence_mean", "objective.surrogate": "soft_gate"},
        },
        "Use objective.aggregation and objective.surrogate, or an objective such as objective=dr_grpo",
    ),
    "beta": Copied(0.0, "objective.kl_coef"),
    "use_bias_correction_kl": Chosen(
        True,
        {True: {"objective.kl_estimator": "k3_ratio"}, False: {"objective.kl_estimator": "k3"}},
        "Use objective.kl_estimator=k3_ratio",
        FLAG,
    ),
    "epsilon": Converted(0.2, NUMBER, "Use objective.clip_low, and objective.clip_high too"),
    "epsilon_high": Converted(None, or_null(NUMBER), "Use objective.clip_high, or for cispo objective.ratio_cap"),
    "delta": Converted(None, or_null(NUMBER), "Use objective.dual_clip"),
    "sapo_temperature_pos": Converted(1.0, NUMBER, "Use objective.tau_positive"),
    "sapo_temperature_neg": Converted(1.05, NUMBER, "Use objective.tau_negative"),
    "importance_sampling_level": Chosen(
        "token", {"token": {}, "sequence": {}}, "Use objective.surrogate=sequence_ratio, or objective=gspo"
    ),
    "scale_rewards": Chosen(
        "group",
        {
            "group": {"objective.scale": "group_std"},
            "batch": {"objective.scale": "batch_std", "objective.batch_unit": "sequence"},
            "none": {"objective.scale": "none"},
            True: {"objective.scale": "group_std"},
            False: {"objective.scale": "none"},
        },
        "Use objective.scale",
        ANYTHING,
    ),
    "multi_objective_aggregation": Chosen(
        "sum_then_normalize",
        {
            "sum_then_normalize": {},
            "normalize_then_sum": {  # it overrides scale_rewards
                "objective.weight": "normalised_parts",
                "objective.baseline": "batch_mean",
                "objective.scale": "batch_std",
                "objective.batch_unit": "sequence",
            },
        },
        "Use objective.weight=normalised_parts, or objective=gdpo",
    ),
    "mask_truncated_completions": Copied(False, "objective.mask_truncated", FLAG),
    "entropy_coef": Converted(0.0, NUMBER, "Use objective.entropy_coef"),
    "top_entropy_quantile": Converted(1.0, NUMBER, "Use objective.tokens=top_entropy and objective.top_entropy_share"),
    "use_adaptive_entropy": Unsupported("objective.entropy_coef does not follow the entropy", _OFF),
    "off_policy_mask_threshold": Unsupported("Write that mask into an objective.surrogate_function"),
    "sync_ref_model": Unsupported("ablate mixes no weights into the reference. A stage can restart it", _OFF),
    "router_aux_loss_coef": Unsupported("ablate has no loss on a router", (None, 0)),
    "neftune_noise_alpha": Unsupported("ablate adds no noise to embeddings"),
    **each_of(
        """vespo_k_pos vespo_lambda_pos vespo_k_neg vespo_lambda_neg ref_model_mixup_alpha ref_model_sync_steps
        entropy_coef_min entropy_coef_max entropy_coef_delta entropy_target label_smoothing_factor""",
        Ignored(),
    ),
}

_MODEL: dict[str, Row] = {
    "model_name_or_path": Converted(None, or_null(TEXT), "Use model.path"),
    **each_of("model_revision model_init_kwargs.revision", Converted(None, or_null(TEXT), "Use model.revision")),
    "dtype": Converted("float32", or_null(TEXT), _PRECISION),
    "model_init_kwargs.dtype": Converted(None, or_null(TEXT), _PRECISION),
    "bf16": Converted(None, or_null(FLAG), _PRECISION),
    "fp16": Converted(False, FLAG, _PRECISION),
    "disable_dropout": Converted(False, FLAG, "ablate always trains without dropout"),
    "model_init_kwargs": Unsupported("Write it as a mapping", _UNSET),
    **each_of(
        "attn_implementation use_cache use_kernels device_map low_cpu_mem_usage cache_dir token",
        Ignored(),
        under="model_init_kwargs.",
    ),
    **each_of(
        "trust_remote_code model_init_kwargs.trust_remote_code", Unsupported("ablate runs no code of a model's", _OFF)
    ),
    **each_of("load_in_4bit load_in_8bit", Unsupported("ablate trains no quantised model", _OFF)),
    "use_peft": Converted(False, FLAG, "Use model.finetune=lora or full"),
    "lora_r": Converted(16, COUNT, "Use model.lora.rank"),
    "lora_alpha": Converted(32, NUMBER, "Use model.lora.alpha"),
    "lora_target_modules": Converted(None, or_null(TEXTS), "Use model.lora.targets"),
    "lora_dropout": Converted(0.05, NUMBER, "ablate always trains without dropout"),
    "use_rslora": Converted(False, FLAG, "Multiply model.lora.alpha by the square root of the rank"),
    "peft_type": Unsupported("ablate trains plain LoRA adapters", (None, "LORA")),
    "lora_task_type": Unsupported("ablate trains causal language models", ("CAUSAL_LM", None)),
    "bias": Unsupported("With LoRA, ablate trains the adapter alone", ("none",)),
    "init_lora_weights": Unsupported("ablate starts an adapter as PEFT does by default", (True,)),
    **each_of(
        "lora_modules_to_save trainable_token_indices",
        Unsupported("With LoRA, ablate trains the adapter alone", _UNSET),
    ),
    **each_of("use_dora use_qalora lora_bias ensure_weight_tying", Unsupported("ablate trains plain LoRA", _OFF)),
    **each_of(
        """lora_target_parameters exclude_modules layers_to_transform layers_pattern rank_pattern alpha_pattern
        layer_replication megatron_config loftq_config eva_config corda_config astra_config lora_ga_config velora_config
        monteclora_config arrow_config kasa_config use_bdlora alora_invocation_tokens""",
        Unsupported("ablate trains plain LoRA, with one rank for all of model.lora.targets", _UNSET),
    ),
    **each_of(
        """attn_implementation bnb_4bit_* use_bnb_nested_quant fan_in_fan_out megatron_core qalora_group_size
        runtime_config runtime_config.* auto_mapping auto_mapping.* peft_version inference_mode""",
        Ignored(),
    ),
}

# `train_dataset`, `eval_dataset` and the last few are arguments of `GRPOTrainer`, which a script passes.
_DATA_AND_REWARDS: dict[str, Row] = {
    **each_of("dataset_name train_dataset", Converted(None, or_null(TEXT), "Use data=file and data.path")),
    "eval_dataset": Converted(None, or_null(TEXT), "Use eval=file and eval.path"),
    "dataset_config": Converted(None, or_null(TEXT), "Use data.subset"),
    "dataset_train_split": Converted("train", TEXT, "Use data.split"),
    "dataset_test_split": Converted("test", TEXT, "Use eval.split"),
    "eval_strategy": Converted("no", ANYTHING, "Use eval.every"),
    **each_of("dataset_streaming streaming", Unsupported("ablate reads all problems, and shuffles them all", _OFF)),
    **each_of("datasets test_split_size", Unsupported("Save the mixture as one data set, and give data.path", _UNSET)),
    "remove_unused_columns": Unsupported("ablate gives rewards every column", _OFF),
    "reward_funcs": Converted(None, or_null(TEXTS), "Use reward.functions"),
    "reward_weights": Copied(None, "reward.weights", ANYTHING),
    "reward_model_name_or_path": Unsupported("Call the reward model in a function under reward.functions"),
    "model": Unsupported(
        "The script builds its model, perhaps with an adapter or quantised. Drop it, and give model.path"
    ),
    "trainer": Unsupported("The script changes its trainer there, and ablate reads only the trainer's arguments"),
    "script_variables": Unsupported(
        "The script changes these as it runs, and ablate would load its data and rewards without that change"
    ),
    "processing_class": Unsupported("ablate takes the model's own tokenizer and chat template"),
    **each_of(
        "callbacks optimizers rollout_func reward_processing_classes quantization_config",
        Unsupported("ablate cannot run this part of the script", _UNSET),
    ),
    "tools": Converted(None, or_null(TEXTS), "Use env.tools"),
    "environment_factory": Converted(None, or_null(TEXT), "Use env.factory"),
    "environment_has_get_reward": Converted(False, FLAG, "reward.correct weighs an environment's reward"),
    "max_tool_calling_iterations": Converted(None, or_null(INTEGER), "Use env.max_turns, which is one more"),
}

_WITHOUT_EFFECT: dict[str, Row] = {
    "save_steps": Ignored("Use train.checkpoint_every"),
    "eval_steps": Ignored("Use eval.every"),
    "num_generations_eval": Ignored("Use eval.samples"),
    "report_to": Ignored("Use wandb.mode"),
    "run_name": Ignored("Use label"),
    "use_cpu": Ignored("Use device=cpu"),
    "fsdp": Ignored("Use train.sharding=fsdp"),
    "activation_checkpointing": Ignored("Use train.gradient_checkpointing"),
    "num_completions_to_print": Ignored("Use train.logged_samples"),
    "vllm_gpu_memory_utilization": Ignored("Use engine.memory_share"),
    "vllm_enable_sleep_mode": Ignored("Use engine.sleep"),
    # Random draws. ablate's differ from TRL's whatever the seed, and its seeds are an axis of the study.
    **each_of("seed data_seed full_determinism", Ignored()),
    # Logs, checkpoints and evaluation.
    **each_of(
        """output_dir overwrite_output_dir logging_* log_* disable_tqdm project trackio_* debug skip_memory_metrics
        include_num_input_tokens_seen save_* enable_jit_checkpoint push_to_hub* hub_* ignore_data_skip
        restore_callback_states_from_checkpoint do_train do_eval do_predict eval_* per_device_eval_batch_size
        prediction_loss_only include_for_metrics batch_eval_metrics metric_for_best_model greater_is_better
        bf16_full_eval fp16_full_eval label_names env env.*""",
        Ignored(),
    ),
    # Speed, memory and rounding. GRPOTrainer has a sampler of its own, and takes the mean over processes itself.
    **each_of(
        """tf32 mixed_precision cast_lm_head_to_fp32 gradient_checkpointing* activation_checkpointing_kwargs*
        torch_compile* use_liger_kernel liger_kernel_config* use_cache torch_empty_cache_steps auto_find_batch_size
        dataloader_* train_sampling_strategy length_column_name average_tokens_across_devices ddp_* fsdp_* local_rank
        accelerator_config.* parallelism_config* ignore_bias_buffers ds3_gather_for_generation pad_to_multiple_of
        cache_implementation vllm_mode vllm_model_impl vllm_server_* vllm_group_port vllm_max_model_length
        vllm_tensor_parallel_size use_transformers_continuous_batching transformers_continuous_batching_config*
        use_transformers_paged""",
        Ignored(),
    ),
}

TRL = Library(
    name="TRL",
    release="1.20",
    trainer="GRPOTrainer",
    rows=_LENGTH | _OPTIMISER | _SAMPLING | _LOSS | _MODEL | _DATA_AND_REWARDS | _WITHOUT_EFFECT,
    aliases={  # PEFT's names for the settings of TRL's command, and those of earlier releases
        "r": "lora_r",
        "target_modules": "lora_target_modules",
        "target_parameters": "lora_target_parameters",
        "modules_to_save": "lora_modules_to_save",
        "task_type": "lora_task_type",
        "base_model_name_or_path": "model_name_or_path",
        "revision": "model_revision",
        "torch_dtype": "dtype",
        "model_init_kwargs.torch_dtype": "model_init_kwargs.dtype",
    },
)

# Where `LoraConfig` has other defaults than TRL's command.
PEFT_DEFAULTS = {"use_peft": True, "r": 8, "lora_alpha": 8, "lora_dropout": 0.0}
