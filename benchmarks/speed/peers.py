"""The same work as in `ours`, by TRL's GRPOTrainer and by transformers' `generate`."""

from contextlib import nullcontext
from tempfile import TemporaryDirectory
from typing import Any

import torch
from datasets import Dataset
from peft import LoraConfig
from transformers import TrainerCallback
from trl import GRPOConfig, GRPOTrainer

from ablate.cell.placement import place
from ablate.cell.plan import Plan
from ablate.evaluation.answers import blocks
from ablate.models.device import Hardware, choose_device
from ablate.models.loading import load_model, load_tokenizer, local_folder
from ablate.tasks.prompts import Prompt, prompt_for
from ablate.training.schedule import Schedule
from benchmarks.speed.reward import alternating
from benchmarks.speed.same_products import same_products
from benchmarks.speed.timing import Timing, clocked, now, start

# The fastest that we found on two cores; docs/measurements.md lists what was tried. `--trl` overrides them.
FASTEST = {
    "cpu": {"per_device_train_batch_size": 1, "gradient_checkpointing": False},
    "cuda": {"per_device_train_batch_size": 8, "gradient_checkpointing": False},
}


def trl_step(plan: Plan, onednn: bool = True, **settings: Any) -> Timing:
    """The second step is timed. The first has a one-word prompt and two new tokens, and fills the optimiser's state."""
    config, train, timing = plan.config, plan.config.train, Timing()
    device = choose_device(config.device)
    dtype = Hardware.of(device).dtype(config.model.dtype)
    problems = Schedule(plan.problems, train.prompts_per_step, config.seed).problems_at(2)
    prompts = [prompt_for(problem, config.prompt) for problem in problems]
    tokenizer = load_tokenizer(plan.model)
    rows = [  # TRL refuses messages for a model that has no chat template
        prompt.messages() if tokenizer.has_template else tokenizer.decode(tokenizer.encode_prompt(prompt))
        for prompt in [Prompt(None, "Hi")] * len(prompts) + prompts
    ]
    with_vllm = place(plan).engine == "vllm"  # the same engine on both sides
    settings = FASTEST[device.type] | {"use_vllm": with_vllm, "vllm_mode": "colocate"} | settings
    lora = LoraConfig(r=config.model.lora.rank, lora_alpha=config.model.lora.alpha, target_modules="all-linear")

    def reward(completions: list[str], completion_ids: list[list[int]], **_: object) -> list[float]:
        timing.tokens = sum(map(len, completion_ids))
        return alternating(completions)

    class Clock(TrainerCallback):
        def on_step_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
            if not with_vllm:
                trainer.generation_config.max_new_tokens = train.max_new_tokens if state.global_step else 2
            timing.generation = 0.0
            self.started = start() if state.global_step else now()

        def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
            timing.seconds = now() - self.started

    with TemporaryDirectory() as scratch:
        trainer = GRPOTrainer(
            model=str(local_folder(plan.model, weights=True)),
            reward_funcs=reward,
            train_dataset=Dataset.from_dict({"prompt": rows}),
            peft_config=lora if plan.adapter_rank else None,
            callbacks=[Clock()],
            args=GRPOConfig(
                output_dir=scratch,
                model_init_kwargs={"dtype": dtype, "use_kernels": False},
                use_cpu=device.type == "cpu",
                bf16=dtype == torch.bfloat16,
                fp16=dtype == torch.float16,
                seed=config.seed,
                max_steps=2,
                shuffle_dataset=False,
                num_generations=train.group_size,
                gradient_accumulation_steps=len(prompts) * train.group_size // settings["per_device_train_batch_size"],
                max_completion_length=train.max_new_tokens,
                temperature=train.temperature,
                learning_rate=train.learning_rate,
                beta=config.objective.kl_coef,
                loss_type="grpo",
                use_bias_correction_kl=False,
                vllm_importance_sampling_correction=False,
                report_to="none",
                save_strategy="no",
                **settings,
            ),
        )
        generate = clocked(trainer._generate_single_turn, timing)

        def counted(prompt_ids: list[list[int]], *others: Any, **keywords: Any) -> Any:
            timing.prompt_tokens = sum(map(len, prompt_ids)) // train.group_size
            return generate(prompt_ids, *others, **keywords)

        trainer._generate_single_turn = counted
        with same_products(plan) if onednn else nullcontext():
            trainer.train()
    return timing


def generate_answers(plan: Plan, batch_size: int = 32) -> Timing:
    """Greedy, in left-padded batches of prompts of like length."""
    device = choose_device(plan.config.device)
    model = load_model(plan.model, Hardware.of(device).dtype(plan.config.model.dtype)).to(device)
    tokenizer, (evaluation,) = load_tokenizer(plan.model), plan.evaluations
    timing, started = Timing(), start()
    for block in blocks(evaluation, tokenizer, batch_size):
        prompts = {"input_ids": [list(asked.tokens) for asked in block]}
        batch = tokenizer.pretrained.pad(prompts, padding_side="left", return_tensors="pt").to(device)
        with same_products(plan):
            rows = model.generate(
                **batch,
                do_sample=False,
                max_new_tokens=evaluation.max_new_tokens,
                eos_token_id=list(tokenizer.end_tokens),
            )
        for row in rows[:, batch["input_ids"].shape[1] :].tolist():
            timing.tokens += next(
                (count for count, token in enumerate(row, 1) if token in tokenizer.end_tokens), len(row)
            )
        timing.prompt_tokens += sum(len(asked.tokens) for asked in block)
    timing.seconds = timing.generation = now() - started
    return timing
