"""The settings of verl's PPO trainer, with its FSDP workers."""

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
from ablate.setting import Rule

ACTOR = "actor_rollout_ref.actor."
OPTIM = "actor_rollout_ref.actor.optim."
MODEL = "actor_rollout_ref.model."
ROLLOUT = "actor_rollout_ref.rollout."

_UNSET: tuple[object, ...] = (None, {}, [])
_OFF = (False, None)
_TWO_NUMBERS = Rule(
    "a list of two numbers", lambda value: type(value) is list and len(value) == 2 and all(map(NUMBER.holds, value))
)
_MEMORY = "Use train.micro_batch_tokens, which never changes the gradient"
_GROUP_MEAN = {"objective.baseline": "group_mean", "objective.scale": "group_std", "objective.std_epsilon": 1e-6}
_OTHERS_MEAN = {"objective.baseline": "others_mean", "objective.scale": "none"}
_WHITENED = {"objective.baseline": "batch_mean", "objective.scale": "batch_std", "objective.std_epsilon": 1e-8}

_LENGTH: dict[str, Row] = {
    "trainer.total_epochs": Converted(30, COUNT, "Use train.epochs"),
    "trainer.total_training_steps": Converted(None, or_null(COUNT), "Use train.steps"),
    "data.train_batch_size": Copied(1024, "train.prompts_per_step", COUNT),
    ROLLOUT + "n": Copied(1, "train.group_size", COUNT),
    ACTOR + "ppo_epochs": Copied(1, "train.updates_per_rollout", COUNT),
    ACTOR + "ppo_mini_batch_size": Converted(
        256, COUNT, "Use train.minibatches, which counts them: train.prompts_per_step over this size"
    ),
    "trainer.balance_batch": Converted(True, FLAG, "Use train.minibatch_by=length"),
    **each_of("ppo_micro_batch_size ppo_micro_batch_size_per_gpu", Converted(None, or_null(COUNT), _MEMORY), ACTOR),
    ACTOR + "use_dynamic_bsz": Converted(False, FLAG, _MEMORY),
    "trainer.n_gpus_per_node": Converted(8, COUNT, "Use processes"),
    "trainer.nnodes": Converted(1, COUNT, "Use processes"),
    "data.shuffle": SHUFFLING,
    ACTOR + "shuffle": Unsupported("ablate takes the same minibatches in each pass", _OFF),
    "trainer.critic_warmup": Unsupported("ablate updates the policy from the first step", (0,)),
    "trainer.val_only": Unsupported("objective=base evaluates without training", _OFF),
    "trainer.resume_from_path": Unsupported("ablate cannot take over verl's optimiser. Start from its model.path"),
    "trainer.use_legacy_worker_impl": Unsupported("ablate follows verl's FSDP workers", ("auto", "enable")),
    ACTOR + "strategy": Unsupported("ablate follows verl's FSDP workers", ("fsdp", "fsdp2")),
}

_OPTIMISER: dict[str, Row] = {
    OPTIM + "lr": Copied(1e-6, "train.learning_rate"),
    OPTIM + "optimizer": Chosen(
        "AdamW", {"AdamW": {"train.optimizer": "adamw"}, "SGD": {"train.optimizer": "sgd"}}, "Use train.optimizer"
    ),
    OPTIM + "betas": Converted([0.9, 0.999], _TWO_NUMBERS, "Use train.adam_beta1 and train.adam_beta2"),
    OPTIM + "weight_decay": Copied(0.01, "train.weight_decay"),
    ACTOR + "grad_clip": Copied(1.0, "train.max_grad_norm"),
    OPTIM + "clip_grad": Converted(1.0, NUMBER, "Use train.max_grad_norm"),
    OPTIM + "lr_warmup_steps": Converted(-1, INTEGER, "Use train.warmup_steps"),
    OPTIM + "lr_warmup_steps_ratio": Converted(0.0, NUMBER, "Use train.warmup_share"),
    OPTIM + "lr_scheduler_type": Chosen(
        "constant",
        {"constant": {"train.schedule": "constant"}, "cosine": {"train.schedule": "cosine"}},
        "Use train.schedule",
    ),
    OPTIM + "warmup_style": Chosen(
        None,
        {None: {}, "constant": {"train.schedule": "constant"}, "cosine": {"train.schedule": "cosine"}},
        "Use train.schedule",
        or_null(TEXT),
    ),
    OPTIM + "min_lr_ratio": Unsupported("ablate's cosine falls to 0", (0.0, None)),
    OPTIM + "num_cycles": Unsupported("ablate's cosine falls once", (0.5,)),
    OPTIM + "optimizer_impl": Unsupported("ablate has torch's optimisers", ("torch.optim",)),
    OPTIM + "override_optimizer_config*": Unsupported("Use ablate's own keys, such as train.adam_epsilon", _UNSET),
    OPTIM + "total_training_steps": Ignored(),  # verl overwrites it
}

_SAMPLING: dict[str, Row] = {
    ROLLOUT + "temperature": Copied(1.0, "train.temperature"),
    "data.max_response_length": Copied(512, "train.max_new_tokens", COUNT),
    ROLLOUT + "response_length": Converted(None, or_null(COUNT), "Use train.max_new_tokens"),
    ROLLOUT + "top_p": Unsupported(f"{ON_POLICY}. eval.top_p is for tests", (1.0,)),
    ROLLOUT + "top_k": Unsupported(ON_POLICY, (-1, 0)),
    ROLLOUT + "do_sample": Unsupported(ON_POLICY, (True,)),
    ROLLOUT + "ignore_eos": Unsupported("A completion stops at its end token", _OFF),
    ROLLOUT + "over_sample_rate": Unsupported("ablate waits for every completion", (0,)),
    ROLLOUT + "quantization": Unsupported("ablate samples from weights that are not quantised"),
    ROLLOUT + "skip_rollout": Unsupported("ablate samples in every step", _OFF),
    ROLLOUT + "multi_turn.enable": Unsupported("verl's tools and interactions do not run in ablate", _OFF),
    ROLLOUT + "agent.default_agent_loop": Unsupported(
        "verl's agent loops do not run in ablate", ("single_turn_agent",)
    ),
    ROLLOUT + "agent.agent_loop_config_path": Unsupported("verl's agent loops do not run in ablate"),
    "data.apply_chat_template_kwargs": Unsupported("Write it as a mapping", _UNSET),
    "data.apply_chat_template_kwargs.*": Converted(None, ANYTHING, "Use prompt.chat_template_kwargs"),
}

_LOSS: dict[str, Row] = {
    "algorithm.adv_estimator": Chosen(
        "gae",
        {
            "grpo": _GROUP_MEAN,
            "grpo_vectorized": _GROUP_MEAN,
            "rloo": _OTHERS_MEAN,
            "rloo_vectorized": _OTHERS_MEAN,
            "reinforce_plus_plus": _WHITENED,
            "gae": _WHITENED | {"objective.baseline": "critic"},
        },
        "Use objective.baseline and objective.scale, or an objective such as objective=rloo",
    ),
    "algorithm.norm_adv_by_std_in_grpo": Converted(True, FLAG, "Use objective.scale=group_std or none"),
    "algorithm.gamma": Converted(1.0, NUMBER, "Use objective.gae_gamma, which needs a critic"),
    "algorithm.lam": Converted(1.0, NUMBER, "Use objective.gae_lambda"),
    "critic.optim.lr": Converted(1e-5, NUMBER, "Use train.critic_learning_rate"),
    "critic.cliprange_value": Converted(0.5, NUMBER, "Use objective.value_clip"),
    ACTOR + "policy_loss.loss_mode": Chosen(
        "vanilla",
        {
            "vanilla": {"objective.surrogate": "clipped_ratio"},
            "gspo": {"objective.surrogate": "sequence_ratio"},
            "sapo": {"objective.surrogate": "soft_gate"},
            "gpg": {"objective.surrogate": "log_prob"},
        },
        "Use objective.surrogate, or an objective such as objective=gspo",
    ),
    ACTOR + "loss_agg_mode": Chosen(
        "token-mean",
        {
            "token-mean": {"objective.aggregation": "token_mean"},
            "seq-mean-token-mean": {"objective.aggregation": "sequence_mean"},
            "seq-mean-token-sum": {"objective.aggregation": "sequence_sum"},
            "seq-mean-token-sum-norm": {"objective.aggregation": "constant"},
        },
        "Use objective.aggregation",
    ),
    ACTOR + "loss_scale_factor": Unsupported("objective.aggregation=constant divides by train.max_new_tokens"),
    ACTOR + "clip_ratio": Converted(0.2, NUMBER, "Use objective.clip_low and objective.clip_high"),
    ACTOR + "clip_ratio_low": Converted(0.2, or_null(NUMBER), "Use objective.clip_low"),
    ACTOR + "clip_ratio_high": Converted(0.2, or_null(NUMBER), "Use objective.clip_high"),
    ACTOR + "clip_ratio_c": Converted(3.0, NUMBER, "Use objective.dual_clip"),
    ACTOR + "tau_pos": Converted(1.0, NUMBER, "Use objective.tau_positive"),
    ACTOR + "tau_neg": Converted(1.05, NUMBER, "Use objective.tau_negative"),
    ACTOR + "entropy_coeff": Copied(0, "objective.entropy_coef"),
    ACTOR + "use_kl_loss": Converted(False, FLAG, "Set objective.kl_coef, where 0 turns the KL off"),
    ACTOR + "kl_loss_coef": Converted(0.001, NUMBER, "Use objective.kl_coef"),
    ACTOR + "kl_loss_type": Chosen(
        "low_var_kl",
        {
            "low_var_kl": {"objective.kl_estimator": "k3_capped"},
            "k3": {"objective.kl_estimator": "k3_capped"},
            "kl": {"objective.kl_estimator": "k1"},
            "k1": {"objective.kl_estimator": "k1"},
            "mse": {"objective.kl_estimator": "k2"},
            "k2": {"objective.kl_estimator": "k2"},
        },
        "Use objective.kl_estimator",
    ),
    "algorithm.use_kl_in_reward": Converted(False, FLAG, "Use objective.kl_in=reward or return"),
    "algorithm.kl_ctrl.kl_coef": Converted(0.001, NUMBER, "Use objective.kl_coef"),
    "algorithm.kl_ctrl.type": Converted("fixed", TEXT, "objective.kl_coef does not follow the KL"),
    "algorithm.kl_penalty": Converted("kl", TEXT, "A KL in the reward is always log π − log π_ref"),
    "algorithm.rollout_correction.rollout_is": Chosen(
        None,
        {None: {}, "token": {}, "sequence": {}},
        "Use objective.importance_cap and objective.importance_level",
        or_null(TEXT),
    ),
    "algorithm.rollout_correction.rollout_is_threshold": Converted(2.0, NUMBER, "Use objective.importance_cap"),
    ROLLOUT + "calculate_log_probs": Converted(False, FLAG, "ablate always records the sampler's log-probabilities"),
    **each_of(
        "rollout_rs bypass_mode rollout_is_batch_normalize",
        Unsupported("ablate corrects for the sampler by objective.importance_cap alone", (None, False)),
        under="algorithm.rollout_correction.",
    ),
    "algorithm.use_pf_ppo": Unsupported("ablate does not resample by reward", _OFF),
    "algorithm.filter_groups.enable": Unsupported("objective.selection=mixed filters groups by correctness", _OFF),
    **each_of(
        """algorithm.kl_ctrl.horizon algorithm.kl_ctrl.target_kl algorithm.pf_ppo.* critic.*
        algorithm.filter_groups.* algorithm.rollout_correction.rollout_rs_threshold
        algorithm.rollout_correction.loss_type""",
        Ignored(),
    ),
    **each_of("clip_cov_ratio clip_cov_lb clip_cov_ub kl_cov_ratio ppo_kl_coef", Ignored(), ACTOR + "policy_loss."),
}

_MODEL: dict[str, Row] = {
    MODEL + "path": Converted(None, or_null(TEXT), "Use model.path"),
    MODEL + "lora_rank": Converted(0, INTEGER, "Use model.lora.rank, or for 0 model.finetune=full"),
    MODEL + "lora_alpha": Converted(16, NUMBER, "Use model.lora.alpha"),
    MODEL + "target_modules": Converted("all-linear", TEXTS, "Use model.lora.targets"),
    MODEL + "exclude_modules": Unsupported("List the others in model.lora.targets"),
    MODEL + "lora_adapter_path": Unsupported("Give the adapter as model.path"),
    ACTOR + "fsdp_config.model_dtype": Unsupported("ablate keeps the trained weights in fp32", ("fp32", "float32")),
    ACTOR + "fsdp_config.dtype": Chosen(
        "bfloat16",
        {
            "bfloat16": {"model.dtype": "auto"},
            "float16": {"model.dtype": "float16"},
            "float32": {"model.dtype": "float32"},
        },
        "Use model.dtype",
    ),
    **each_of(
        "hf_config_path tokenizer_path custom_chat_template external_lib override_config*",
        Unsupported("ablate takes the model's folder as it is, so save the change there", _UNSET),
        under=MODEL,
    ),
    "data.tokenizer": Unsupported("ablate takes the model's own tokenizer"),
    MODEL + "trust_remote_code": Unsupported("ablate runs no code of a model's", _OFF),
    MODEL + "mtp.enable": Unsupported("ablate predicts one token at a time", _OFF),
    ACTOR + "router_replay.mode": Unsupported("ablate replays no routing", ("disabled",)),
}

_DATA_AND_REWARDS: dict[str, Row] = {
    "data.train_files": Converted(None, or_null(TEXTS), "Use data=file and data.path"),
    "data.val_files": Converted(None, or_null(TEXTS), "Use eval=file and eval.path"),
    "data.prompt_key": Converted("prompt", TEXT, "Use data.question_column"),
    "data.train_max_samples": Converted(-1, INTEGER, "Use data.size"),
    "data.max_prompt_length": Converted(512, COUNT, "ablate neither cuts nor leaves out a long prompt"),
    "data.filter_overlong_prompts": Unsupported("ablate trains on long prompts too", _OFF),
    "data.truncation": Unsupported("ablate never cuts a prompt", ("error",)),
    "data.reward_fn_key": Unsupported("A reward gets the column data_source", ("data_source",)),
    **each_of(
        "data.custom_cls.path data.sampler.class_path data.datagen.path",
        Unsupported("verl's classes do not run in ablate"),
    ),
    "custom_reward_function.path": Converted(None, or_null(TEXT), "Use reward.functions, which takes verl's signature"),
    "custom_reward_function.name": Converted("compute_score", TEXT, "Use reward.functions, as in file.py:name"),
    "custom_reward_function.reward_kwargs*": Unsupported("Make them defaults of the function", _UNSET),
    "reward_model.enable": Unsupported("Call the reward model in a function under reward.functions", _OFF),
    **each_of(
        "reward_model.reward_manager reward_manager.name",
        Unsupported("ablate scores as the naive manager does. objective.overlong_share is DAPO's penalty", ("naive",)),
    ),
    **each_of(
        "reward_manager.module.path reward_model.reward_loop_module_path reward_model.sandbox_fusion.url",
        Unsupported("Do that in a function under reward.functions"),
    ),
    **each_of(
        """model.* rollout.* sandbox_fusion.* enable_resource_pool n_gpus_per_node nnodes strategy micro_batch_size*
        max_length use_dynamic_bsz forward_max_token_len_per_gpu reward_loop_* launch_reward_fn_async use_reward_loop
        ulysses_sequence_parallel_size num_workers""",
        Ignored(),
        under="reward_model.",
    ),
    **each_of("reward_manager.source reward_manager.module.name", Ignored()),
}

_WITHOUT_EFFECT: dict[str, Row] = {
    "trainer.save_freq": Ignored("Use train.checkpoint_every"),
    "trainer.test_freq": Ignored("Use eval.every"),
    "trainer.project_name": Ignored("Use wandb.project"),
    "trainer.experiment_name": Ignored("Use label"),
    "trainer.default_local_dir": Ignored("Use output_dir"),
    "data.val_max_samples": Ignored("Use eval.limit"),
    ROLLOUT + "name": Ignored("Use engine"),
    ROLLOUT + "gpu_memory_utilization": Ignored("Use engine.memory_share"),
    ACTOR + "ppo_max_token_len_per_gpu": Ignored(_MEMORY),
    MODEL + "enable_gradient_checkpointing": Ignored("Use train.gradient_checkpointing"),
    **each_of(
        """*._target_ *.profiler.* *.fsdp_config.* *.router_replay.* global_profiler.* ray_kwargs.* transfer_queue.*
        hydra.* actor_rollout_ref.hybrid_engine actor_rollout_ref.nccl_timeout""",
        Ignored(),
    ),
    **each_of(
        """logger log_val_generations rollout_data_dir validation_data_dir esi_redundant_time resume_mode device
        val_before_train default_hdfs_dir del_local_ckpt_after_load max_*_ckpt_to_keep
        ray_wait_register_center_timeout""",
        Ignored(),
        under="trainer.",
    ),
    **each_of(
        """seed use_shm val_batch_size tool_config_path return_* dataloader_num_workers image_*
        video_* validation_shuffle filter_overlong_prompts_workers trust_remote_code custom_cls.name sampler.class_name
        datagen.name""",
        Ignored(),
        under="data.",
    ),
    **each_of(
        """rollout_n freeze_vision_tower calculate_entropy use_prefix_grouper use_torch_compile data_loader_seed
        checkpoint.* use_fused_kernels ulysses_sequence_parallel_size entropy_from_logits_with_chunking
        entropy_checkpointing use_remove_padding calculate_sum_pi_squared sum_pi_squared_checkpointing""",
        Ignored(),
        under=ACTOR,
    ),
    **each_of(
        """rollout_n strategy use_torch_compile log_prob_* ulysses_sequence_parallel_size
        entropy_from_logits_with_chunking entropy_checkpointing""",
        Ignored(),
        under="actor_rollout_ref.ref.",
    ),
    **each_of(
        """mode prompt_length dtype enforce_eager cudagraph_capture_sizes free_cache_engine *_parallel_size
        max_num_batched_tokens max_model_len max_num_seqs enable_chunked_prefill enable_prefix_caching logprobs_mode
        scheduling_policy load_format log_prob_* disable_log_stats multi_stage_wake_up engine_kwargs.* val_kwargs.*
        multi_turn.* agent.* checkpoint_engine.* trace.* skip_dump_dir skip_tokenizer_init prometheus.* mtp mtp.*
        enable_rollout_routing_replay quantization_config_file layered_summon""",
        Ignored(),
        under=ROLLOUT,
    ),
    **each_of(
        """use_shm enable_activation_offload use_remove_padding use_liger use_fused_kernels fused_kernel_options.*
        tiled_mlp.* mtp.*""",
        Ignored(),
        under=MODEL,
    ),
}

VERL = Library(
    name="verl",
    release="0.8.0.dev",
    trainer="main_ppo",
    rows=_LENGTH | _OPTIMISER | _SAMPLING | _LOSS | _MODEL | _DATA_AND_REWARDS | _WITHOUT_EFFECT,
)
