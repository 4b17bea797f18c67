"""What TRL's `GRPOTrainer` trains under some settings, in our keys."""

import math
from dataclasses import dataclass
from pathlib import Path

from omegaconf import MISSING

from ablate.porting.original import Original, Settings
from ablate.porting.shared_rules import NOTHING_ADDED, as_list, lora, model_at, template_variables
from ablate.system.errors import AblateError

_OWN_REWARDS = ("accuracy_reward", "reasoning_accuracy_reward", "think_format_reward")  # that its command knows by name
_IMPORTANCE_MODES = ("token_truncate", "token_mask", "sequence_truncate", "sequence_mask")
_BY_MICRO_BATCH = "TRL takes it within each micro-batch, and ablate's gradient never depends on those"


@dataclass(frozen=True)
class _Batches:
    """How TRL cuts up one rollout."""

    prompts: int
    minibatches: int
    updates: int  # in all passes over the rollout
    micro_batch_size: int  # in completions
    micro_batches: int  # in one update, over all processes

    @property
    def micro_batch_mean(self) -> str | None:
        """Our aggregation that equals a mean over each micro-batch's tokens, if there is one."""
        if self.micro_batches == 1:
            return "token_mean"
        return "sequence_mean" if self.micro_batch_size == 1 else None


def translate(trl: Original) -> Settings:
    settings = NOTHING_ADDED | {"objective.name": "trl"} | trl.plain_settings()
    _refuse_later_defaults(trl)
    batches = _batches(trl)
    settings |= _model(trl) | _data(trl) | _rewards(trl) | _environment(trl)
    settings |= template_variables(trl.under("chat_template_kwargs."))
    settings |= _length(trl, batches) | _optimiser(trl) | _surrogate(trl) | _importance_weights(trl)
    settings["objective.aggregation"] = _aggregation(trl, batches, settings["objective.aggregation"])
    return settings | _entropy(trl, batches, settings["objective.aggregation"])


def defaults(trl: Original) -> Original:
    """Return the run with which this one is fairly compared: TRL with no setting changed."""
    return Original(trl.library)


def _refuse_later_defaults(trl: Original) -> None:
    """Refuse to fill in today's default where the release that saved the arguments did not have the setting yet."""
    earlier_values = {"loss_type": "grpo or bnpo"}
    if trl["beta"]:
        earlier_values["use_bias_correction_kl"] = "false"
    if trl["use_vllm"]:
        earlier_values["vllm_importance_sampling_correction"] = "false"
    if trl["use_vllm"] and trl.values.get("vllm_importance_sampling_correction"):
        earlier_values["vllm_importance_sampling_mode"] = "token_truncate"
    for name, value in earlier_values.items():
        if trl.is_complete and name not in trl.values:
            trl.refuse(
                name, f"The release of TRL that saved these arguments lacks it, and likely trained as with {value}"
            )


def _batches(trl: Original) -> _Batches:
    accumulated, group_size = trl["gradient_accumulation_steps"], trl["num_generations"]
    at_once = trl["per_device_train_batch_size"] * trl["world_size"]
    if "world_size" not in trl.values:
        trl.notes.append("The batch is that of one process. If TRL ran on N, import with world_size=N.")
    if trl["generation_batch_size"] and trl["steps_per_generation"]:
        raise AblateError("TRL takes generation_batch_size or steps_per_generation, and not both. Remove one.")
    completions = trl["generation_batch_size"] or at_once * (trl["steps_per_generation"] or accumulated)
    if completions % (at_once * accumulated):
        name = "generation_batch_size" if trl["generation_batch_size"] else "steps_per_generation"
        reason = "An update would then span several rollouts. Dropping it gives one update for each pass over a rollout"
        trl.refuse(name, reason)
        completions = at_once * accumulated
    if completions % group_size:
        raise AblateError(
            f"A rollout of {completions} completions cannot hold groups of num_generations={group_size}. If TRL ran on "
            "several processes, add their number as world_size=N."
        )
    minibatches = completions // (at_once * accumulated)
    return _Batches(
        prompts=completions // group_size,
        minibatches=minibatches,
        updates=minibatches * trl["num_iterations"],
        micro_batch_size=trl["per_device_train_batch_size"],
        micro_batches=accumulated * trl["world_size"],
    )


def _length(trl: Original, batches: _Batches) -> Settings:
    """Return the size and the number of steps. TRL's own steps are optimiser updates."""
    settings: Settings = {
        "train.prompts_per_step": batches.prompts,
        "train.minibatches": batches.minibatches,
        "train.minibatch_by": "completion",
        "train.schedule_unit": "update",
    }
    name = "max_steps" if trl["max_steps"] > 0 else "num_train_epochs"
    amount = trl[name]
    is_whole = amount % batches.updates == 0 if name == "max_steps" else batches.updates == 1 or amount % 1 == 0
    if not is_whole:
        reason = f"TRL may then stop within a rollout's {batches.updates} updates. Dropping it finishes that rollout"
        trl.refuse(name, reason)
    if name == "max_steps":
        return settings | {"train.steps": math.ceil(amount / batches.updates), "train.epochs": None}
    return settings | {"train.steps": None, "train.epochs": amount}


def _optimiser(trl: Original) -> Settings:
    warmup = trl["warmup_steps"] or trl["warmup_ratio"] or 0
    if trl.choice("lr_scheduler_type") == "constant":  # unlike constant_with_warmup
        warmup = 0
    if 0 < warmup < 1 and trl["max_steps"] > 0:
        warmup = math.ceil(trl["max_steps"] * warmup)
    return {
        "train.warmup_steps": int(warmup),
        "train.warmup_share": warmup if 0 < warmup < 1 else None,
        "train.max_grad_norm": trl["max_grad_norm"] or None,
        "train.decay_norms_and_biases": False,
    }


def _surrogate(trl: Original) -> Settings:
    loss_type, is_by_sequence = trl.choice("loss_type"), trl.choice("importance_sampling_level") == "sequence"
    if is_by_sequence and loss_type in ("cispo", "sapo"):
        trl.refuse("importance_sampling_level", f"ablate's {loss_type} takes a ratio for each token")
    if loss_type == "cispo":
        return {"objective.ratio_cap": 5.0 if trl["epsilon_high"] is None else trl["epsilon_high"]}
    if loss_type == "sapo":
        return {
            "objective.tau_positive": trl["sapo_temperature_pos"],
            "objective.tau_negative": trl["sapo_temperature_neg"],
        }
    high, delta = trl["epsilon"] if trl["epsilon_high"] is None else trl["epsilon_high"], trl["delta"]
    if delta is not None and delta < 1 + high:
        trl.refuse("delta", "Below the upper clip it also bounds positive advantages, and objective.dual_clip does not")
        delta = None
    return {
        "objective.surrogate": "sequence_ratio" if is_by_sequence else "clipped_ratio",
        "objective.clip_low": trl["epsilon"],
        "objective.clip_high": high,
        "objective.dual_clip": delta,
    }


def _aggregation(trl: Original, batches: _Batches, of_loss_type: str) -> str:
    if trl.choice("loss_type") != "bnpo":
        return "step_token_mean" if of_loss_type == "token_mean" and batches.minibatches > 1 else of_loss_type
    if not batches.micro_batch_mean:
        trl.refuse("loss_type", f"This is a mean over tokens. {_BY_MICRO_BATCH}. Dropping it takes one for each update")
    return batches.micro_batch_mean or of_loss_type


def _importance_weights(trl: Original) -> Settings:
    if not (trl["use_vllm"] and trl["vllm_importance_sampling_correction"]):
        return {}
    mode = trl["vllm_importance_sampling_mode"]
    if mode not in _IMPORTANCE_MODES:
        raise AblateError(
            f"vllm_importance_sampling_mode={mode} does not exist. Choose from: {', '.join(_IMPORTANCE_MODES)}."
        )
    level, _, treatment = mode.partition("_")
    cap = trl["vllm_importance_sampling_cap"] or trl["vllm_importance_sampling_clip_max"]
    if trl["vllm_importance_sampling_clip_min"]:
        trl.refuse("vllm_importance_sampling_clip_min", "ablate's importance weights have no lower bound")
    if cap is None:
        trl.refuse(
            "vllm_importance_sampling_clip_max", "ablate's importance weights need a cap. Dropping it gives none"
        )
    if level == "token" and trl.choice("importance_sampling_level") == "sequence":
        reason = "TRL spreads each token's weight over the sequence's ratio. Dropping it keeps each on its own token"
        trl.refuse("vllm_importance_sampling_mode", reason)
    return {
        "objective.importance_cap": cap,
        "objective.importance_level": level,
        "objective.importance_mode": treatment,
    }


def _entropy(trl: Original, batches: _Batches, aggregation: str) -> Settings:
    settings: Settings = {}
    if trl["entropy_coef"] and aggregation != batches.micro_batch_mean:
        reason = (
            f"The bonus is a mean over tokens. {_BY_MICRO_BATCH}. objective.entropy_coef is aggregated like the loss"
        )
        trl.refuse("entropy_coef", reason)
    elif trl["entropy_coef"]:
        settings["objective.entropy_coef"] = trl["entropy_coef"]
    if trl["top_entropy_quantile"] < 1:
        is_taken_once = trl["gradient_accumulation_steps"] == 1 and batches.updates == 1
        if is_taken_once and not settings and trl.choice("importance_sampling_level") == "token":
            return {"objective.tokens": "top_entropy", "objective.top_entropy_share": trl["top_entropy_quantile"]}
        reason = (
            "TRL masks anew in each micro-batch, and also its entropy bonus and a sequence's ratio. "
            "objective.tokens=top_entropy masks each token's surrogate, once for a step"
        )
        trl.refuse("top_entropy_quantile", reason)
    return settings


def _model(trl: Original) -> Settings:
    settings = model_at(trl["model_name_or_path"], trl["model_init_kwargs.revision"] or trl["model_revision"])
    dtype_name = "model_init_kwargs.dtype" if "model_init_kwargs.dtype" in trl.values else "dtype"
    is_loaded_in_fp32 = trl[dtype_name] == "float32"
    if trl["fp16"]:
        settings["model.dtype"] = "float16"
    else:
        settings["model.dtype"] = "float32" if trl["bf16"] is False and is_loaded_in_fp32 else "auto"
    if not trl["disable_dropout"] or trl.values.get("router_aux_loss_coef") != 0:
        trl.notes.append(
            "If the model's own config has dropout or a router loss, TRL applies them and ablate does not."
        )
    if not trl["use_peft"]:
        if not is_loaded_in_fp32:
            trl.refuse(dtype_name, "TRL then rounds each update to 16 bits, and ablate keeps trained weights in fp32")
        return settings | {"model.finetune": "full"}
    if trl["lora_dropout"] and not trl["disable_dropout"]:
        trl.refuse("lora_dropout", "ablate trains without dropout, which would add noise to the ratio")
    alpha = trl["lora_alpha"] * (math.sqrt(trl["lora_r"]) if trl["use_rslora"] else 1)
    return settings | lora(trl, rank=trl["lora_r"], alpha=alpha, targets_name="lora_target_modules")


def _data(trl: Original) -> Settings:
    settings: Settings = {"eval.max_new_tokens": trl["max_completion_length"]}
    if trl["eval_dataset"]:
        settings |= {"eval": "file", "eval.path": trl["eval_dataset"], "eval.split": "all"}
    if trl["train_dataset"]:
        return settings | {"data": "file", "data.path": trl["train_dataset"], "data.split": "all"}
    if not trl["dataset_name"]:
        return settings | {"data": MISSING}
    splits = {"data": trl["dataset_train_split"]}
    if trl["eval_strategy"] not in ("no", False):  # YAML reads a bare no as false
        splits["eval"] = trl["dataset_test_split"]
    for section, split in splits.items():
        source = {"path": trl["dataset_name"], "subset": trl["dataset_config"], "split": split}
        settings |= {section: "file"} | {f"{section}.{key}": value for key, value in source.items()}
    return settings


def _rewards(trl: Original) -> Settings:
    functions = []
    for given in as_list(trl["reward_funcs"]):
        module, _, name = given.rpartition(".")
        if ":" in given:
            functions.append(given)
        elif given in _OWN_REWARDS:
            functions.append(f"trl.rewards:{given}")
        elif module:
            file = Path(*module.split(".")).with_suffix(".py")
            functions.append(f"{file if file.is_file() else module}:{name}")
        else:
            raise AblateError(
                f"reward_funcs has {given}, which ablate cannot import. Put that reward into a file of your own, and "
                "add all rewards to this command, as 'reward_funcs=[file.py:name]'."
            )
    if trl["environment_has_get_reward"]:
        return {"reward.functions": functions, "reward.correct": 1.0}  # which then weighs the environment's reward
    return {"reward.functions": functions or MISSING}


def _environment(trl: Original) -> Settings:
    if not (trl["tools"] or trl["environment_factory"]):
        return {}
    calls = trl["max_tool_calling_iterations"]
    return {
        "env.tools": as_list(trl["tools"]),
        "env.factory": trl["environment_factory"],
        "env.max_turns": None if calls is None else calls + 1,
    }
