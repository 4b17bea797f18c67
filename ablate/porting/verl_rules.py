"""What verl's PPO trainer trains under some settings, in our keys."""

from pathlib import Path

from omegaconf import MISSING

from ablate.config.foreign.verl import ACTOR, MODEL, OPTIM, ROLLOUT
from ablate.porting.original import Original, Settings
from ablate.porting.shared_rules import NOTHING_ADDED, as_list, lora, model_at, template_variables
from ablate.system.errors import AblateError

_ESTIMATOR = "algorithm.adv_estimator"
_LOSS_MODE = ACTOR + "policy_loss.loss_mode"
_AGGREGATION = ACTOR + "loss_agg_mode"


def translate(verl: Original) -> Settings:
    settings = NOTHING_ADDED | {"objective.name": "verl"} | verl.plain_settings()
    settings |= _model(verl) | _data(verl) | _reward(verl)
    settings |= template_variables(verl.under("data.apply_chat_template_kwargs."))
    settings |= _length(verl) | _optimiser(verl) | _advantage(verl) | _surrogate(verl) | _kl(verl)
    settings["objective.aggregation"] = _aggregation(verl, settings["objective.aggregation"])
    return settings | _importance_weights(verl)


def defaults(verl: Original) -> Original:
    """Return the run with which this one is fairly compared: verl's GRPO, with one update for each rollout."""
    group_size = verl[ROLLOUT + "n"]
    values = {
        _ESTIMATOR: "grpo" if group_size > 1 else verl.choice(_ESTIMATOR),
        ROLLOUT + "n": group_size,
        ACTOR + "ppo_mini_batch_size": 1,
        "data.train_batch_size": 1,
    }
    return Original(verl.library, values)


def _length(verl: Original) -> Settings:
    prompts, minibatch_size = verl["data.train_batch_size"], verl[ACTOR + "ppo_mini_batch_size"]
    if minibatch_size > prompts:
        raise AblateError(
            f"verl needs data.train_batch_size={prompts} to be at least {ACTOR}ppo_mini_batch_size={minibatch_size}. "
            "Add the value that you mean to this command."
        )
    if prompts % minibatch_size:
        reason = "It leaves a smaller last minibatch. Dropping it makes them all equal"
        verl.refuse(ACTOR + "ppo_mini_batch_size", reason)
    minibatches = prompts // minibatch_size
    if minibatches > 1 and verl["trainer.balance_batch"] and _gpus(verl) > 1:
        verl.notes.append("Minibatches are sorted by length as on one GPU. On several, verl sorts each one's share.")
    if verl[ROLLOUT + "response_length"] not in (None, verl["data.max_response_length"]):
        verl.refuse(ROLLOUT + "response_length", "ablate has one token limit, and takes data.max_response_length")
    steps = verl["trainer.total_training_steps"]
    if steps:
        verl.notes.append("verl stops before these steps if trainer.total_epochs runs out first, and ablate does not.")
    return {
        "train.minibatches": minibatches,
        "train.minibatch_by": "length" if verl["trainer.balance_batch"] else "group",
        "train.steps": steps,
        "train.epochs": None if steps else verl["trainer.total_epochs"],
    }


def _gpus(verl: Original) -> int:
    return int(verl["trainer.n_gpus_per_node"] * verl["trainer.nnodes"])


def _optimiser(verl: Original) -> Settings:
    if verl[OPTIM + "clip_grad"] not in (1.0, verl[ACTOR + "grad_clip"]):
        verl.refuse(OPTIM + "clip_grad", f"verl's FSDP workers do not read it, and clip at {ACTOR}grad_clip")
    warmup, share = verl[OPTIM + "lr_warmup_steps"], verl[OPTIM + "lr_warmup_steps_ratio"]
    steps = verl["trainer.total_training_steps"]
    if warmup < 0 and share and not steps:
        reason = (
            "verl rounds it down and train.warmup_share up. Give trainer.total_training_steps, or drop the rounding"
        )
        verl.refuse(OPTIM + "lr_warmup_steps_ratio", reason)
    beta1, beta2 = verl[OPTIM + "betas"]
    return {
        "train.warmup_steps": warmup if warmup >= 0 else int(share * (steps or 0)),
        "train.warmup_share": share if warmup < 0 and share and not steps else None,
        "train.adam_beta1": beta1,
        "train.adam_beta2": beta2,
    }


def _advantage(verl: Original) -> Settings:
    estimator = verl.choice(_ESTIMATOR)
    if estimator == "gae":
        return _critic(verl)
    if estimator == "reinforce_plus_plus":
        if verl["algorithm.gamma"] != 1:
            verl.refuse("algorithm.gamma", "Without a critic, ablate does not discount a reward")
        return {}
    if verl[ROLLOUT + "n"] == 1:  # verl then takes the reward as it is
        return {"objective.baseline": "none", "objective.scale": "none"}
    return {} if verl["algorithm.norm_adv_by_std_in_grpo"] else {"objective.scale": "none"}


def _critic(verl: Original) -> Settings:
    reason = (
        "ablate's critic is the policy's model with a head of zeros, trained at a constant rate on whole groups. "
        "Dropping this gives that critic, with verl's critic.optim.lr and critic.cliprange_value and no other setting"
    )
    verl.refuse("critic", reason)
    return {
        "objective.gae_gamma": verl["algorithm.gamma"],
        "objective.gae_lambda": verl["algorithm.lam"],
        "objective.value_clip": verl["critic.cliprange_value"],
        "train.critic_learning_rate": verl["critic.optim.lr"],
    }


def _surrogate(verl: Original) -> Settings:
    mode = verl.choice(_LOSS_MODE)
    if mode == "gpg":
        return {}
    if mode == "sapo":
        return {"objective.tau_positive": verl[ACTOR + "tau_pos"], "objective.tau_negative": verl[ACTOR + "tau_neg"]}
    settings: Settings = {"objective.dual_clip": verl[ACTOR + "clip_ratio_c"] if mode == "vanilla" else None}
    for side in ("low", "high"):
        bound = verl[f"{ACTOR}clip_ratio_{side}"]
        settings[f"objective.clip_{side}"] = verl[ACTOR + "clip_ratio"] if bound is None else bound
    if verl[ACTOR + "clip_ratio"] != 0.2 and not {ACTOR + "clip_ratio_low", ACTOR + "clip_ratio_high"} & set(
        verl.values
    ):
        verl.notes.append("verl does not read clip_ratio unless clip_ratio_low and clip_ratio_high are null.")
    return settings


def _kl(verl: Original) -> Settings:
    in_loss = verl[ACTOR + "kl_loss_coef"] if verl[ACTOR + "use_kl_loss"] else 0.0
    in_reward = verl["algorithm.kl_ctrl.kl_coef"] if verl["algorithm.use_kl_in_reward"] else 0.0
    if in_reward and in_loss:
        verl.refuse("algorithm.use_kl_in_reward", "ablate takes a KL in one place. Dropping it keeps that in the loss")
    if in_loss or not in_reward:
        return {"objective.kl_coef": in_loss}
    if verl["algorithm.kl_ctrl.type"] != "fixed":
        verl.refuse("algorithm.kl_ctrl.type", "objective.kl_coef does not follow the KL. Dropping it keeps it fixed")
    if verl["algorithm.kl_penalty"] not in ("kl", "k1"):
        verl.refuse("algorithm.kl_penalty", "A KL in ablate's reward is log π − log π_ref, which dropping it gives")
    is_by_token = verl.choice(_ESTIMATOR) in ("reinforce_plus_plus", "gae")
    return {"objective.kl_coef": in_reward, "objective.kl_in": "return" if is_by_token else "reward"}


def _aggregation(verl: Original, of_mode: str) -> str:
    if verl.choice(_LOSS_MODE) in ("gspo", "sapo"):
        has_other_terms = verl[ACTOR + "use_kl_loss"] or verl[ACTOR + "entropy_coeff"]
        if has_other_terms and _over_micro_batches(verl, of_mode) != "sequence_mean":
            reason = "With this loss, verl applies it to the KL and the entropy alone. Dropping it treats all alike"
            verl.refuse(_AGGREGATION, reason)
        return "sequence_mean"
    aggregation = _over_micro_batches(verl, of_mode)
    if not aggregation:
        reason = (
            "verl takes it within each micro-batch, and ablate's gradient never depends on those. Dropping it gives "
            f"objective.aggregation={of_mode}, over a whole update"
        )
        if of_mode == "token_mean" and verl["trainer.balance_batch"] and not verl[ACTOR + "use_dynamic_bsz"]:
            reason += ". Since verl sorts its micro-batches by length, seq-mean-token-mean may be the closer match"
        verl.refuse(_AGGREGATION, reason)
    return aggregation or of_mode


def _over_micro_batches(verl: Original, of_mode: str) -> str | None:
    """Return our aggregation that equals the mean of verl's over its micro-batches, if there is one."""
    if of_mode in ("sequence_mean", "sequence_sum"):
        return of_mode
    if verl[ACTOR + "use_dynamic_bsz"]:
        return None
    size = verl[ACTOR + "ppo_micro_batch_size_per_gpu"] or (verl[ACTOR + "ppo_micro_batch_size"] or 0) // _gpus(verl)
    if size == 1:
        return "sequence_mean" if of_mode == "token_mean" else of_mode
    if of_mode == "token_mean" and not size:
        verl.notes.append("No micro-batch size is given, so the mean over tokens is that of a whole update.")
        return of_mode
    is_whole_update = size == verl[ACTOR + "ppo_mini_batch_size"] * verl[ROLLOUT + "n"]
    return of_mode if of_mode == "token_mean" and is_whole_update else None


def _importance_weights(verl: Original) -> Settings:
    level = verl.choice("algorithm.rollout_correction.rollout_is")
    if not level or not verl[ROLLOUT + "calculate_log_probs"]:  # verl skips the correction without them
        return {}
    cap = verl["algorithm.rollout_correction.rollout_is_threshold"]
    return {"objective.importance_cap": cap, "objective.importance_level": level}


def _model(verl: Original) -> Settings:
    settings, rank = model_at(verl[MODEL + "path"]), verl[MODEL + "lora_rank"]
    if rank <= 0:
        return settings | {"model.finetune": "full"}
    return settings | lora(verl, rank=rank, alpha=verl[MODEL + "lora_alpha"], targets_name=MODEL + "target_modules")


def _data(verl: Original) -> Settings:
    settings: Settings = {"data": MISSING, "eval.max_new_tokens": verl["data.max_response_length"]}
    if verl["data.train_max_samples"] > 0:
        settings["data.size"] = verl["data.train_max_samples"]
        if not verl["data.shuffle"]:
            reason = "Without data.shuffle, verl takes the first rows. Dropping it draws as many at random"
            verl.refuse("data.train_max_samples", reason)
    training_files, test_files = as_list(verl["data.train_files"]), as_list(verl["data.val_files"])
    if training_files[1:]:
        verl.refuse("data.train_files", "ablate trains on one file, so join them. Dropping it keeps the first")
    if training_files:
        settings |= {"data": "file", "data.path": training_files[0]}
        settings |= {"data.split": "all", "data.question_column": verl["data.prompt_key"]}
    if test_files:
        settings |= {"eval": "file", "eval.split": "all", "eval.question_column": verl["data.prompt_key"]}
    if len(test_files) == 1:
        return settings | {"eval.path": test_files[0]}
    for number, file in enumerate(test_files, start=1):  # they are often all called test.parquet
        settings[f"eval.files.{Path(file).name.partition('.')[0]}_{number}"] = file
    return settings


def _reward(verl: Original) -> Settings:
    if path := verl["custom_reward_function.path"]:
        if verl["data.val_files"]:
            verl.notes.append("verl validates with this reward. ablate tests with its grader, or with eval.verifier.")
        return {"reward.functions": [f"{path}:{verl['custom_reward_function.name']}"]}
    verl.notes.append(
        "Without custom_reward_function.path, verl has a rule of its own for each data_source. For ablate's grader in "
        "its place, import with reward.correct=1."
    )
    return {"reward.functions": MISSING}
