"""The type and the meaning of every key. Values stand in conf/; a default here is for keys that conf/ may leave out.

docs/keys.md is generated from these fields and docstrings: run `python -m tests.config.key_table` after an edit.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from omegaconf import MISSING

from ablate.config.environment import EnvConfig
from ablate.objectives.parts import (
    IN_TRAINING,
    WITH_CRITIC,
    WITH_ROLLOUTS,
    WITH_TEACHER,
    ObjectiveConfig,
    has_own_function,
)
from ablate.setting import FILE_NAME, NOT_NEGATIVE, POSITIVE, SHARE, Affects, Condition, Rule, setting, where

GYM = "reasoning_gym"  # as `data.name` and as a benchmark
GRADER = "grader"  # as a verifier: the built-in grader, although the other verifier is set
SAMPLERS = ("shuffle", "in_order", "skip_solved")

_WITH_LORA = where("model.finetune", "lora", within=IN_TRAINING)
_WITH_ADAM = where("train.optimizer", "adamw", "muon", within=IN_TRAINING)
_SEVERAL_UPDATES = Condition(
    "with several updates in a step",
    lambda values: values.get("train.minibatches", 1) * values.get("train.updates_per_rollout", 1) > 1,
    within=WITH_ROLLOUTS,
)
_WITH_TEACHER_MODEL = where("objective.teacher_source", "model", within=WITH_TEACHER)
_DECAY_FACTOR = Rule("0 or more, and less than 1", lambda beta: 0 <= beta < 1)
_RESTARTS = ("optimizer", "reference")
_STOP_STRINGS = Rule(
    "strings that are not empty", all, advice="An empty string would stop every answer at once. Remove it"
)


@dataclass
class LoraConfig:
    """The keys under `model.lora`."""

    rank: int = setting(
        128, "The adapter's rank, which is PEFT's `r`.", affects=Affects.CELL, allowed=POSITIVE, active=_WITH_LORA
    )
    alpha: float = setting(
        128.0,
        "The adapter's update is scaled by α / rank, and α does not follow the rank. It is PEFT's `lora_alpha`.",
        affects=Affects.CELL,
        allowed=POSITIVE,
        active=_WITH_LORA,
    )
    targets: list[str] | None = setting(
        None,
        "The modules to adapt, such as `[q_proj,v_proj]`, which are PEFT's `target_modules`. null is the linear "
        "layers of attention and of the MLPs that every token takes, without routed experts, routers and the head.",
        affects=Affects.CELL,
        allowed=Rule("at least one name", len, advice="Name at least one module, or give null for all linear layers"),
        active=_WITH_LORA,
        hashed_as=lambda targets: targets and sorted(targets),
    )


@dataclass
class ModelConfig:
    """These keys say which model is trained, and how much of it. `model=NAME` sets the first three."""

    name: str = setting(
        "",
        "The model's name in folders and tables. If you give another `model.path`, the name comes from that.",
        affects=Affects.NOTHING,
        allowed=FILE_NAME,
    )
    path: str = setting(
        MISSING,
        "A Hugging Face id or a local folder, of a causal language model or a PEFT adapter.",
        affects=Affects.CONTENT,
    )
    revision: str | None = setting(
        None,
        "A commit, branch or tag. Each built-in model pins one, which is dropped if you give another `model.path`. "
        "With null, a commit that is already in the Hugging Face cache is used before the newest.",
        affects=Affects.CONTENT,
    )
    dtype: str = setting(
        "auto",
        "The precision of the forward pass. The trained weights and the loss are always in fp32.",
        affects=Affects.CELL,
        choices={
            "auto": "`float32` on a CPU, and on a GPU `bfloat16` or, without that, `float16`",
            "float32": "fp32",
            "bfloat16": "bf16",
            "float16": "fp16, with loss scaling",
        },
    )
    finetune: str = setting(
        "lora",
        "Which weights are trained.",
        affects=Affects.CELL,
        choices={"lora": "those of a LoRA adapter", "full": "every weight"},
        active=IN_TRAINING,
        neutral="lora",
        is_control=True,
    )
    lora: LoraConfig = field(default_factory=LoraConfig)


@dataclass
class TeacherConfig:
    """A teacher scores the policy's tokens, for `distill`, `self_distill` and `objective.teacher_coef`."""

    path: str | None = setting(
        None,
        "A Hugging Face id or a local folder, of a model or a PEFT adapter with the policy's vocabulary. It may be a "
        "cell's `adapter/` or `model/`.",
        affects=Affects.CONTENT,
        active=_WITH_TEACHER_MODEL,
    )
    revision: str | None = setting(
        None,
        "A commit, branch or tag of it. With null, a commit that is already in the cache is used before the newest.",
        affects=Affects.CONTENT,
        active=_WITH_TEACHER_MODEL,
    )
    template: str = setting(
        "{question}\n\nOne correct solution is:\n{solution}\n\nNow write a solution of your own.",
        "The last message of the teacher's prompt. `{question}` is that of the policy's, and `{solution}` is what SFT "
        "would train on.",
        affects=Affects.CELL,
        allowed=Rule(
            "a text with {question} and {solution}", lambda text: "{question}" in text and "{solution}" in text
        ),
        active=where("objective.teacher_source", "self", within=WITH_TEACHER),
    )


@dataclass
class FileConfig:
    """A user's own problems. Each null is worked out from the file."""

    path: str | None = setting(
        None,
        "Your own problems, with `data=file` or `eval=file`: a file, a folder, a data set on the Hub, or a function "
        "that returns rows, as `file.py:name`.",
        affects=Affects.CONTENT,
    )
    question_column: str | None = setting(
        None,
        "The column that holds the question. Dots reach into nested fields, as in `extra_info.question`.",
        affects=Affects.CONTENT,
    )
    answer_column: str | None = setting(None, "The column that holds the gold answer.", affects=Affects.CONTENT)
    solution_column: str | None = setting(
        None, "The column that holds the worked solution, on which SFT trains.", affects=Affects.CONTENT
    )
    encoding: str | None = setting(
        None,
        "Python's name for the text encoding, such as `gbk`, `cp932` or `cp1251`. A byte-order mark takes precedence.",
        affects=Affects.CONTENT,
    )
    delimiter: str | None = setting(
        None,
        "What parts the cells of a CSV file: one character, or `tab`, `comma`, `semicolon` or `pipe`.",
        affects=Affects.CONTENT,
    )
    sheet: str | None = setting(None, "The sheet of a workbook.", affects=Affects.CONTENT)
    subset: str | None = setting(
        None, "A data set's configuration, which `load_dataset` calls `name`.", affects=Affects.CONTENT
    )
    split: str | None = setting(
        None,
        "The split to read. null is `train` for training and `test` for evaluation, and `all` is every row of a file.",
        affects=Affects.CONTENT,
    )
    input_column: str | None = setting(
        None, "A further column whose text follows the question, such as `context`.", affects=Affects.CONTENT
    )
    bad_rows: str = setting(
        "refuse",
        "What happens if some rows cannot be used.",
        affects=Affects.CONTENT,
        choices={
            "refuse": "an error counts them, and names the first few",
            "skip": "they are left out, with a warning",
        },
    )
    ignore_columns: list[str] = setting(
        [],
        "Columns that mean nothing to ablate, whatever their names, as in `'data.ignore_columns=[context,tools]'`. "
        "Your own functions still get them.",
        affects=Affects.CONTENT,
    )


@dataclass
class DataConfig(FileConfig):
    """These keys choose the training problems. `data=NAME` sets `data.name` and `data.size`.

    The keys for your own files also exist under `eval.` and `eval.files.NAME.`. Those under `eval.` are the defaults
    for all test files. One that is null is worked out from the file.
    """

    name: str = setting(MISSING, "The source of the training problems.", affects=Affects.CONTENT)
    size: int | None = setting(
        None,
        "How many training problems are drawn, where null is all. It is 1,500 with `data=stories`, 900 with "
        "`data=mawps`, and null with `data=file`. Of reasoning-gym, null is 1,800, or all that a smaller task has.",
        affects=Affects.CONTENT,
        allowed=POSITIVE,
    )
    seed: int = setting(
        0,
        "The seed of that draw and of the validation split. It does not follow `seed`, so that every cell trains on "
        "the same problems.",
        affects=Affects.CONTENT,
    )
    validation: int | None = setting(
        None,
        "How many problems are held out for `eval=validation`. null is up to 500 of those that were not drawn for "
        "training, and 200 of reasoning-gym. Set it if all problems are trained on, as with your own file.",
        affects=Affects.CONTENT,
        allowed=NOT_NEGATIVE,
    )
    turns: str = setting(
        "last",
        "Which replies in the chats of your own file SFT trains on.",
        affects=Affects.CONTENT,
        choices={
            "last": "the last one, and the earlier ones belong to the prompt",
            "all": "every reply with its tool calls, like TRL's `assistant_only_loss`. The column `tools` is read too",
        },
    )
    sampler: str = setting(
        "shuffle",
        "What chooses each step's problems. `shuffle` gives each epoch a seeded order, `in_order` keeps the source's, "
        "and `skip_solved` shuffles but passes over what `objective.retire_at` calls solved. A class of your own is "
        "named as `file.py:Class`.",
        affects=Affects.CONTENT,
        allowed=Rule(f"{', '.join(SAMPLERS)} or file.py:Class", lambda name: name in SAMPLERS or ":" in name),
        active=IN_TRAINING,
        neutral="shuffle",
    )
    sampler_options: dict[str, Any] = setting(
        {},
        "Keyword arguments for your sampler, as in `+data.sampler_options.target=0.5`.",
        affects=Affects.CELL,
        active=Condition(
            "with a sampler of your own",
            lambda values: values.get("data.sampler", "shuffle") not in SAMPLERS,
            within=IN_TRAINING,
        ),
        neutral={},
        may_hold_secret=True,
    )
    task: str | None = setting(None, "The task of `data=reasoning_gym`, such as `chain_sum`.", affects=Affects.CONTENT)
    options: dict[str, Any] = setting(
        {}, "The settings of that task's config class, as in `+data.options.max_terms=3`.", affects=Affects.CONTENT
    )


@dataclass
class EvalFileConfig(FileConfig):
    """A user's own test problems."""

    verifier: str | None = setting(
        None,
        "Your own function that decides what is correct in your test files and in `eval=validation`, but never in "
        "ablate's benchmarks. null follows `reward.verifier`, and `grader` keeps the built-in grader.",
        affects=Affects.CONTENT,
    )


@dataclass
class EvalConfig(EvalFileConfig):
    """These keys say what a cell is tested on, and how. `eval=NAME` sets `eval.benchmarks`.

    `eval.path` and the other keys for your own files stand under [data](#data).
    """

    benchmarks: list[str] = setting(
        MISSING,
        "The benchmarks' names, as in `'eval.benchmarks=[gsm8k,aime24]'`. The default is the paper's nine.",
        affects=Affects.EVALUATION,
    )
    limit: int | None = setting(
        None,
        "The size of a seeded sample of each benchmark, the same for every cell. Such results are marked as partial. "
        "null is the whole benchmark.",
        affects=Affects.EVALUATION,
        allowed=POSITIVE,
    )
    max_new_tokens: int = setting(
        2048,
        "The token limit of an answer. It is 48 for the toy task, and 32 with `eval=stories`.",
        affects=Affects.EVALUATION,
        allowed=POSITIVE,
    )
    temperature: float | None = setting(
        None,
        "The sampling temperature, where 0 is greedy. null is 1 for `stories`, `svamp_sampled`, `toy` and "
        "`toy_validation` or with several samples, and 0 otherwise.",
        affects=Affects.EVALUATION,
        allowed=NOT_NEGATIVE,
    )
    top_p: float = setting(
        1.0,
        "Sample only among the likeliest tokens that hold this much probability. Papers on pass@k often use 0.95, at "
        "a temperature of 0.6.",
        affects=Affects.EVALUATION,
        allowed=SHARE,
    )
    stop: list[str] | None = setting(
        None,
        r"Strings that end an answer, as in `['Question:','\n\n']`. null stops only if the prompt shows examples and "
        "the model would go on to one of its own. `[]` never stops.",
        affects=Affects.EVALUATION,
        allowed=_STOP_STRINGS,
    )
    samples: int = setting(
        1,
        "The number of answers to each problem. Accuracy is their mean, and pass@k is stored for every k up to this.",
        affects=Affects.EVALUATION,
        allowed=POSITIVE,
    )
    max_turns: int | None = setting(
        None,
        "The most replies in an episode of an evaluation. null follows `env.max_turns`.",
        affects=Affects.EVALUATION,
        allowed=POSITIVE,
    )
    return_range: list[float] | None = setting(
        None,
        "The lowest and the highest return of an episode, as in `[-1,1]`. The score is then the mean return, as a "
        "percentage of this range. null scores the share of successes.",
        affects=Affects.EVALUATION,
        allowed=Rule(
            "two finite numbers, the lower one first",
            lambda bounds: len(bounds) == 2 and -math.inf < bounds[0] < bounds[1] < math.inf,
        ),
    )
    overlap: str = setting(
        "refuse",
        "What happens to test problems that are also trained or tuned on.",
        affects=Affects.EVALUATION,
        choices={
            "refuse": "an error names the benchmark and one of the problems",
            "drop": "they are left out, for `objective=base` too, and `result.json` counts them in `dropped`",
            "allow": "they are tested, `result.json` counts them in `overlap`, and every figure on them is marked",
        },
    )
    shots: int = setting(
        0,
        "The number of worked examples before each question, as earlier turns of the chat.",
        affects=Affects.EVALUATION,
        allowed=NOT_NEGATIVE,
    )
    choice_shots: int | None = setting(
        None,
        "The same for multiple-choice questions. null follows `eval.shots`. Qwen's own harness uses 5.",
        affects=Affects.EVALUATION,
        allowed=NOT_NEGATIVE,
    )
    every: int | None = setting(
        None,
        "Also evaluate after every so many steps, like TRL's `eval_steps`. `objective=base` gives the curves their "
        "step 0. A cell that is trained already needs the adapters of `train.keep_adapter_every`.",
        affects=Affects.EVALUATION,
        allowed=POSITIVE,
    )
    every_benchmarks: list[str] | None = setting(
        None, "The benchmarks of `eval.every`. null is the same ones as at the end.", affects=Affects.EVALUATION
    )
    block_size: int | None = setting(
        None,
        "How many answers are generated, graded and stored together. No batch is larger. null is 256 on a CPU, and on "
        "a GPU up to 4,096, by its memory.",
        affects=Affects.ROUNDING,
        allowed=POSITIVE,
    )
    task: str | None = setting(
        None,
        "The task of `eval=reasoning_gym`, which has up to 300 test problems. null is `data.task`.",
        affects=Affects.EVALUATION,
    )
    options: dict[str, Any] = setting(
        {},
        "The settings of that task. For the task that is trained on, they go on top of `data.options`.",
        affects=Affects.EVALUATION,
    )
    files: dict[str, Any] = setting(
        {},
        "Several test files of your own, by name. Each is a path, or has a `path`, other keys of a file and a "
        "`verifier`.",
        affects=Affects.EVALUATION,
    )


@dataclass
class EngineConfig:
    """An engine turns prompts into completions, for rollouts and for evaluation. `engine=NAME` sets `engine.name`."""

    name: str = setting(
        MISSING,
        "What generates, like TRL's `use_vllm`. The two engines draw different random numbers.",
        affects=Affects.ROUNDING,
        choices={
            "auto": "vLLM where there is a GPU, it is installed and it can run the whole sweep, and else `native`",
            "native": "the trainer's own model, which runs anywhere",
            "vllm": "vLLM on the trainer's GPU",
        },
    )
    batch_tokens: int | None = setting(
        None,
        "The most tokens in the native engine's KV cache. null fills 1.2 GB on a CPU, and on a GPU half of the memory "
        "that the weights and the optimiser leave.",
        affects=Affects.ROUNDING,
        allowed=POSITIVE,
    )
    memory_share: float = setting(
        0.5,
        "The most that vLLM takes of the cell's GPU memory, like TRL's `vllm_gpu_memory_utilization`. Within that, "
        "its KV cache is only as large as a step or an evaluation can fill.",
        affects=Affects.NOTHING,
        allowed=Rule("a share between 0 and 1", lambda share: 0 < share < 1),
    )
    sleep: bool | None = setting(
        None,
        "vLLM's sleep mode, which frees its memory while the trainer works. null sleeps only where both do not fit at "
        "once, and never with `cells_per_gpu`.",
        affects=Affects.NOTHING,
    )
    max_logprob_gap: float | None = setting(
        None,
        "A cell fails if the engine's log-probabilities and the trainer's are further apart than this, on average per "
        "token. null is 0.01 in fp32, 0.1 in fp16 and 0.5 in bf16, divided by a temperature below 1.",
        affects=Affects.NOTHING,
        allowed=POSITIVE,
    )


@dataclass
class HintsConfig:
    """The sentence that follows a question of each style."""

    choice: str | None = setting(None, "This follows a multiple-choice question.", affects=Affects.CONTENT)
    chinese: str | None = setting(
        None,
        "This follows a question with Chinese characters. The default asks for reasoning in Chinese, and for several "
        "blanks in order, with semicolons.",
        affects=Affects.CONTENT,
    )
    chinese_choice: str | None = setting(
        None,
        "This follows a multiple-choice question in Chinese. The default asks for reasoning in Chinese, and for all "
        "the right letters.",
        affects=Affects.CONTENT,
    )


@dataclass
class PromptConfig:
    """These keys turn a question into a prompt, in training and in evaluation alike. `prompt=NAME` sets them."""

    system: str | None = setting(None, "The system message, or null.", affects=Affects.CELL)
    template: str = setting(
        "{question}",
        "The user's message. Braces other than those of `{question}` are plain text.",
        affects=Affects.CELL,
        allowed=Rule(
            "text with `{question}` where the question goes",
            lambda text: "{question}" in text,
            advice="Put {question} where the question goes",
        ),
    )
    format: str = setting(
        "boxed",
        "What the format reward looks for, and how SFT's solutions are written.",
        affects=Affects.CELL,
        choices={
            "boxed": r"a closed `\boxed{}` that is not empty, after any think block",
            "tags": "exactly `<think>…</think>` and then `<answer>…</answer>`",
        },
    )
    example: list[str] | None = setting(
        None,
        "A turn of the chat before every question, in training too. It does not count as one of `eval.shots`.",
        affects=Affects.CELL,
        allowed=Rule("a question and its reply, or null", lambda turns: len(turns) == 2),
        neutral=None,
    )
    hints: HintsConfig = field(default_factory=HintsConfig)
    verbatim: bool = setting(
        False,
        "true sends the prompts of your own files exactly as they stand, as TRL and verl do. Nothing is stripped or "
        "added from other columns. A chat goes through the chat template, and plain text does not.",
        affects=Affects.CELL,
        neutral=False,
    )
    chat_template: bool = setting(
        True,
        "false sends plain text, as to a model that has no chat template: the system text, a blank line, the user's "
        "text and a line break.",
        affects=Affects.CELL,
        neutral=True,
    )
    chat_template_kwargs: dict[str, Any] = setting(
        {},
        "Variables for the chat template, as in `+prompt.chat_template_kwargs.enable_thinking=false`. One that the "
        "template never reads is refused.",
        affects=Affects.CELL,
        active=Condition("with `prompt.chat_template=true`", lambda values: values.get("prompt.chat_template")),
        neutral={},
        may_hold_secret=True,
    )


@dataclass
class RewardConfig:
    """A completion's reward is the sum of these terms.

    A function of your own is named as `file.py:name` or `module:name`, and has the signature of a reward in TRL's
    `GRPOTrainer`.
    """

    format: float = setting(
        MISSING,
        "The reward for a completion that has `prompt.format`, and was not cut off. An episode with several turns "
        "earns it if none of them is void.",
        affects=Affects.CELL,
        allowed=NOT_NEGATIVE,
        active=WITH_ROLLOUTS,
    )
    correct: float = setting(
        MISSING,
        "The reward for a right answer, whatever its format. Where an environment gives rewards, it is their weight.",
        affects=Affects.CELL,
        allowed=NOT_NEGATIVE,
        active=WITH_ROLLOUTS,
    )
    functions: list[str] = setting(
        MISSING,
        "Your own rewards, which are TRL's `reward_funcs`. They never change which completions count as correct.",
        affects=Affects.CONTENT,
        active=WITH_ROLLOUTS,
        neutral=None,
    )
    weights: list[float] | None = setting(
        MISSING,
        "One weight for each of `reward.functions`, which is TRL's `reward_weights`. null is 1 for all.",
        affects=Affects.CONTENT,
        allowed=Rule("finite numbers", lambda weights: all(map(math.isfinite, weights))),
        active=WITH_ROLLOUTS,
    )
    conversational: bool | None = setting(
        MISSING,
        "Whether your rewards and verifier get messages rather than strings. null gives messages if the file's "
        "prompts are chats. TRL's own rewards want true.",
        affects=Affects.CONTENT,
    )
    verifier: str | None = setting(
        None,
        "Your own function in the grader's place. It decides what is correct in training: for `reward.correct`, for "
        "selection and for dynamic sampling. With `data=file`, null follows `eval.verifier`, and `grader` keeps the "
        "built-in grader.",
        affects=Affects.CONTENT,
        active=Condition("with rollouts, or as the default of `eval.verifier`", WITH_ROLLOUTS.holds),
        neutral=None,
    )
    control: str = setting(
        "none",
        "A placebo that training sees in place of correctness. Evaluation and the metric `accuracy` stay the true "
        "ones. Each choice says when a completion counts as correct.",
        affects=Affects.CELL,
        choices={
            "none": "it is correct",
            "random": "a seeded coin says so, with a probability of one half",
            "format": "it has the format",
            "flipped": "it is wrong, and has a readable answer",
            "majority": "it agrees with the most common answer of its group, or with the first of several",
        },
        active=WITH_ROLLOUTS,
        neutral="none",
        is_control=True,
    )


@dataclass
class FamilyDefaults:
    """The settings whose defaults differ between RL and SFT."""

    prompts_per_step: int = setting(
        MISSING, "The default of `train.prompts_per_step`, for RL or for SFT alone.", affects=Affects.CONTENT
    )
    learning_rate: float = setting(
        MISSING, "The default of `train.learning_rate`, for RL or for SFT alone.", affects=Affects.CONTENT
    )
    schedule: str = setting(
        MISSING, "The default of `train.schedule`, for RL or for SFT alone.", affects=Affects.CONTENT
    )


@dataclass
class TrainConfig:
    """These keys set the length of a run, the optimiser, the rollouts and the checkpoints."""

    steps: int | None = setting(
        MISSING,
        "The number of steps, each of which is one rollout with all its updates. In a recipe with stages, it is those "
        "of one stage. null is `train.epochs`, or as many as `train.max_tokens` takes.",
        affects=Affects.CELL,
        allowed=POSITIVE,
        active=IN_TRAINING,
    )
    epochs: float | None = setting(
        None,
        "The number of passes over the training problems, in place of `train.steps`, like TRL's `num_train_epochs`. It "
        "is rounded up to whole steps. null is one.",
        affects=Affects.CONTENT,
        allowed=POSITIVE,
        active=IN_TRAINING,
    )
    drop_last: bool = setting(
        False,
        "true leaves out the last problems of each epoch if they do not fill a step, as TRL and verl do. With false, a "
        "step may straddle two epochs.",
        affects=Affects.CELL,
        active=IN_TRAINING,
        neutral=False,
    )
    max_tokens: int | None = setting(
        None,
        "A budget of completion tokens, refills included. Training stops after the step in which so many have been "
        "generated, so it may overshoot by one step.",
        affects=Affects.CELL,
        allowed=POSITIVE,
        active=WITH_ROLLOUTS,
        neutral=None,
        without_rollouts=None,
        may_change=False,
    )
    prompts_per_step: int = setting(
        MISSING, "The number of problems in one step.", affects=Affects.CELL, allowed=POSITIVE, active=IN_TRAINING
    )
    optimizer: str = setting(
        "adamw",
        "What updates the weights. Each has its own default learning rate.",
        affects=Affects.CELL,
        choices={
            "adamw": "torch's `AdamW`",
            "sgd": "torch's `SGD`",
            "muon": "torch's `Muon` for the hidden matrices, and `AdamW` for all other weights",
        },
        active=IN_TRAINING,
        neutral="adamw",
    )
    learning_rate: float = setting(
        MISSING,
        "The learning rate. In full fine-tuning AdamW's default is a tenth of LoRA's. A rate that you set here applies "
        "to all objectives and optimisers.",
        affects=Affects.CELL,
        allowed=NOT_NEGATIVE,
        active=IN_TRAINING,
    )
    critic_learning_rate: float = setting(
        1e-4,
        "The constant rate of the critic's own AdamW. In full fine-tuning the default is a tenth of LoRA's.",
        affects=Affects.CELL,
        allowed=NOT_NEGATIVE,
        active=WITH_CRITIC,
    )
    schedule: str = setting(
        MISSING,
        "The learning rate after the warm-up, like TRL's `lr_scheduler_type`.",
        affects=Affects.CELL,
        choices={
            "constant": "it stays",
            "linear": "it falls towards 0 in a straight line",
            "cosine": "it falls towards 0 along half a cosine",
        },
        active=IN_TRAINING,
    )
    schedule_unit: str = setting(
        "step",
        "What the learning rate changes with. `train.warmup_steps` and a reward's `trainer_state` count the same.",
        affects=Affects.CELL,
        choices={"step": "each step, as in verl", "update": "each optimiser update, as in TRL"},
        active=_SEVERAL_UPDATES,
        neutral="step",
    )
    schedule_steps: int | None = setting(
        None,
        "The number of steps over which `train.schedule` runs, if the run is to end or fork before that. null is until "
        "the run ends, or until a stage changes the schedule or restarts the optimiser.",
        affects=Affects.CONTENT,
        allowed=POSITIVE,
        active=IN_TRAINING,
    )
    rl: FamilyDefaults = field(default_factory=FamilyDefaults)
    sft: FamilyDefaults = field(default_factory=FamilyDefaults)
    warmup_steps: int = setting(
        MISSING,
        "The number of steps of linear warm-up.",
        affects=Affects.CELL,
        allowed=NOT_NEGATIVE,
        active=IN_TRAINING,
    )
    warmup_share: float | None = setting(
        None,
        "The warm-up as a share of the schedule, rounded up, in place of `train.warmup_steps`. It is transformers' "
        "`warmup_ratio`.",
        affects=Affects.CONTENT,
        allowed=SHARE,
        active=IN_TRAINING,
    )
    warmup_from_zero: bool = setting(
        False,
        "true starts the warm-up at a rate of 0, so that it peaks one step later, as in TRL and verl.",
        affects=Affects.CELL,
        active=Condition("with a warm-up", lambda values: values.get("train.warmup_steps"), within=IN_TRAINING),
        neutral=False,
    )
    weight_decay: float = setting(
        MISSING,
        "The optimiser's weight decay.",
        affects=Affects.CELL,
        allowed=NOT_NEGATIVE,
        active=IN_TRAINING,
    )
    decay_norms_and_biases: bool = setting(
        True,
        "Whether the weight decay also applies to norms and biases. It does in verl, and does not in TRL.",
        affects=Affects.CELL,
        active=Condition(
            "with a weight decay in full fine-tuning",
            lambda values: values.get("train.weight_decay") and values.get("model.finetune") == "full",
            within=IN_TRAINING,
        ),
        neutral=True,
    )
    adam_beta1: float = setting(
        0.9, "AdamW's β₁.", affects=Affects.CELL, allowed=_DECAY_FACTOR, active=_WITH_ADAM, neutral=0.9
    )
    adam_beta2: float = setting(
        0.999, "AdamW's β₂.", affects=Affects.CELL, allowed=_DECAY_FACTOR, active=_WITH_ADAM, neutral=0.999
    )
    adam_epsilon: float = setting(
        1e-8, "AdamW's ε.", affects=Affects.CELL, allowed=POSITIVE, active=_WITH_ADAM, neutral=1e-8
    )
    sgd_momentum: float = setting(
        0.0,
        "SGD's momentum.",
        affects=Affects.CELL,
        allowed=_DECAY_FACTOR,
        active=where("train.optimizer", "sgd", within=IN_TRAINING),
    )
    muon_momentum: float = setting(
        0.95,
        "Muon's momentum.",
        affects=Affects.CELL,
        allowed=_DECAY_FACTOR,
        active=where("train.optimizer", "muon", within=IN_TRAINING),
    )
    max_grad_norm: float | None = setting(
        MISSING,
        "The norm at which the gradient is clipped. null turns clipping off.",
        affects=Affects.CELL,
        allowed=POSITIVE,
        active=IN_TRAINING,
    )
    group_size: int = setting(
        MISSING,
        "The number of completions for each prompt, which is TRL's `num_generations`.",
        affects=Affects.CELL,
        allowed=POSITIVE,
        active=WITH_ROLLOUTS,
        without_rollouts=1,
    )
    temperature: float = setting(
        MISSING,
        "The sampling temperature. There is no top-k, top-p or repetition penalty, since they would make sampling "
        "off-policy.",
        affects=Affects.CELL,
        allowed=POSITIVE,
        active=WITH_ROLLOUTS,
        without_rollouts=1.0,
    )
    max_new_tokens: int = setting(
        MISSING,
        "The token limit of a completion, which is TRL's `max_completion_length`.",
        affects=Affects.CELL,
        allowed=POSITIVE,
        active=Condition(
            "with rollouts, or where the loss may divide by it",
            lambda values: (
                WITH_ROLLOUTS.holds(values)
                or values.get("objective.aggregation") == "constant"
                or has_own_function(values)
            ),
            within=IN_TRAINING,
        ),
    )
    stop: list[str] | None = setting(
        None,
        "Strings that end a completion, as `eval.stop` does for an answer.",
        affects=Affects.CONTENT,
        allowed=_STOP_STRINGS,
        active=WITH_ROLLOUTS,
        neutral=None,
    )
    updates_per_rollout: int = setting(
        MISSING,
        "The number of passes over one rollout, which is TRL's `num_iterations`.",
        affects=Affects.CELL,
        allowed=POSITIVE,
        active=WITH_ROLLOUTS,
        without_rollouts=1,
        on_policy_at=1,
    )
    minibatches: int = setting(
        MISSING,
        "The number of optimiser updates in each pass.",
        affects=Affects.CELL,
        allowed=POSITIVE,
        active=WITH_ROLLOUTS,
        without_rollouts=1,
        on_policy_at=1,
    )
    minibatch_by: str = setting(
        "group",
        "How a step's completions are dealt into its minibatches.",
        affects=Affects.CELL,
        choices={
            "group": "each gets whole groups",
            "completion": "at random, as in TRL",
            "length": "by the length of prompt and completion, rising and then falling, as by verl's `balance_batch`",
        },
        active=Condition(
            "with `train.minibatches` above 1",
            lambda values: values.get("train.minibatches", 1) > 1,
            within=WITH_ROLLOUTS,
        ),
        neutral="group",
    )
    rollout_lag: int = setting(
        0,
        "Each step samples from the policy of so many steps before, as in asynchronous trainers.",
        affects=Affects.CELL,
        allowed=NOT_NEGATIVE,
        active=WITH_ROLLOUTS,
        neutral=0,
        without_rollouts=0,
        on_policy_at=0,
        is_control=True,
    )
    sharding: str = setting(
        "none",
        "How the `processes` hold the weights, their gradients and the optimiser.",
        affects=Affects.ROUNDING,
        choices={"none": "each has a whole copy", "fsdp": "each has a part"},
    )
    micro_batch_tokens: int | None = setting(
        MISSING,
        "The number of tokens in one forward pass, which holds at least one sample. It takes the place of TRL's batch "
        "size and gradient accumulation, and is halved if the update runs out of memory. null is 8,192 on a GPU, and "
        "on a CPU what has about 1.1 GB of activations, from 400 to 2,048.",
        affects=Affects.ROUNDING,
        allowed=POSITIVE,
    )
    gradient_checkpointing: bool | None = setting(
        MISSING,
        "Whether activations are recomputed in the backward pass. null does so only where a micro-batch's would take "
        "over a third of the device's memory.",
        affects=Affects.ROUNDING,
    )
    logged_samples: int = setting(
        MISSING,
        "How many completions of each step are kept in `samples.jsonl`.",
        affects=Affects.NOTHING,
        allowed=NOT_NEGATIVE,
    )
    checkpoint_every: int | None = setting(
        MISSING,
        "The number of steps between checkpoints, like TRL's `save_steps`, or null.",
        affects=Affects.NOTHING,
        allowed=POSITIVE,
    )
    checkpoint_minutes: float | None = setting(
        MISSING,
        "A checkpoint is also due this many minutes after the last, unless this is null.",
        affects=Affects.NOTHING,
        allowed=POSITIVE,
    )
    keep_checkpoint_every: int | None = setting(
        None,
        "Keep the checkpoint of every so many steps for good, so that a fork from there trains nothing again.",
        affects=Affects.NOTHING,
        allowed=POSITIVE,
    )
    keep_adapter_every: int | None = setting(
        MISSING,
        "Keep the adapter of every so many steps. `eval.every` can evaluate these later.",
        affects=Affects.NOTHING,
        allowed=POSITIVE,
    )

    @property
    def updates_per_step(self) -> int:
        """The optimiser updates in one step, by which the policy version grows."""
        return self.minibatches * self.updates_per_rollout

    @property
    def schedule_units_per_step(self) -> int:
        return self.updates_per_step if self.schedule_unit == "update" else 1

    def problems_per_epoch(self, problems: int) -> int:
        """Return how many of so many problems an epoch trains on."""
        return problems - problems % self.prompts_per_step if self.drop_last else problems


@dataclass
class WandbConfig:
    """These keys say where a cell is logged in Weights & Biases."""

    mode: str = setting(
        MISSING,
        "Whether and how a cell is logged.",
        affects=Affects.NOTHING,
        choices={
            "auto": "as the client's own settings say, such as `WANDB_MODE`, and offline without a key",
            "online": "to the server",
            "offline": "to local files",
            "disabled": "not at all",
        },
    )
    project: str | None = setting(
        MISSING, "The W&B project. The default follows `WANDB_PROJECT` if that is set.", affects=Affects.NOTHING
    )
    entity: str | None = setting(MISSING, "The W&B team.", affects=Affects.NOTHING)
    wait: float = setting(
        MISSING,
        "How many seconds a finished cell waits for the server.",
        affects=Affects.NOTHING,
        allowed=NOT_NEGATIVE,
    )


@dataclass
class Config:
    """All settings of one cell."""

    seed: int = setting(
        MISSING, "This seeds the adapter's first weights, the order of problems, and sampling.", affects=Affects.CELL
    )
    label: str | None = setting(
        MISSING,
        "A name for a variant, which follows the objective's in folders, W&B and the report, as in `grpo+short`. It "
        "is no part of the hash, but a cell is looked for under its label, so another label trains again.",
        affects=Affects.NOTHING,
        allowed=FILE_NAME,
    )
    recipe: str | None = setting(
        None,
        "A YAML file of settings, which may have later stages under `then:`. Where it and the command set the same "
        "key, the file's value holds.",
        affects=Affects.CONTENT,
    )
    then: Any = setting(
        None,
        "The later stages, each with the settings that it changes. The command reaches them by their number, from 0, "
        "as in `+then.0.train.learning_rate=1e-6,3e-6`.",
        affects=Affects.CONTENT,
    )
    restart: list[str] = setting(
        [],
        "What starts afresh with a later stage or a fork. `optimizer` is its state, the warm-up and the rate's "
        "schedule. `reference` makes the policy of that moment the KL's reference.",
        affects=Affects.CELL,
        allowed=Rule(f"any of {', '.join(_RESTARTS)}", set(_RESTARTS).issuperset),
        neutral=[],
    )
    anneal: dict[str, Any] = setting(
        {},
        "Numbers of the objective, and `train.temperature`, that move from their own value to another, as in "
        "`+anneal.objective.kl_coef.to=0`. Beside `to`, `steps` is how long that takes, and `schedule` is `linear` or "
        "`cosine`.",
        affects=Affects.CONTENT,
    )
    output_dir: str = setting(MISSING, "The folder that holds the cells.", affects=Affects.NOTHING)
    sweep_name: str | None = setting(
        MISSING,
        "The name of the W&B group and of the summary's folder. With `-m`, null derives one from the command.",
        affects=Affects.NOTHING,
        allowed=FILE_NAME,
    )
    tensorboard: bool = setting(
        MISSING,
        "Whether each cell's folder gets an event file for TensorBoard. It needs the extra of that name.",
        affects=Affects.NOTHING,
    )
    device: str = setting(
        MISSING,
        "Where a cell runs. A GPU that torch cannot use is an error.",
        affects=Affects.ROUNDING,
        choices={"auto": "`cuda` if there is a GPU, and else `cpu`", "cpu": "on the CPU", "cuda": "on a GPU"},
    )
    fast_paths: bool = setting(
        MISSING,
        "false sends Llama, Qwen2 and Qwen3 through transformers' own forward pass, like other architectures.",
        affects=Affects.ROUNDING,
    )
    processes: int = setting(
        MISSING,
        "The number of data-parallel processes for one cell. Each gets a GPU of its own, if there are GPUs.",
        affects=Affects.ROUNDING,
        allowed=POSITIVE,
    )
    cells_per_gpu: int = setting(
        MISSING,
        "The number of a sweep's cells that share each GPU, and its memory in equal parts.",
        affects=Affects.ROUNDING,
        allowed=POSITIVE,
    )
    threads: int | None = setting(
        MISSING,
        "The number of CPU threads in each process. null follows the model's size. A resumed cell keeps its number.",
        affects=Affects.ROUNDING,
        allowed=POSITIVE,
    )
    model: ModelConfig = field(default_factory=ModelConfig)
    objective: ObjectiveConfig = field(default_factory=ObjectiveConfig)
    teacher: TeacherConfig = field(default_factory=TeacherConfig)
    env: EnvConfig = field(default_factory=EnvConfig)
    data: DataConfig = field(default_factory=DataConfig)
    prompt: PromptConfig = field(default_factory=PromptConfig)
    reward: RewardConfig = field(default_factory=RewardConfig)
    train: TrainConfig = field(default_factory=TrainConfig)
    eval: EvalConfig = field(default_factory=EvalConfig)
    engine: EngineConfig = field(default_factory=EngineConfig)
    wandb: WandbConfig = field(default_factory=WandbConfig)

    @property
    def variant(self) -> str:
        return labelled(staged_name(self.objective.name, self.then), self.label)

    @property
    def training_verifier(self) -> str | None:
        """The function that decides what is correct in training, or None for the grader."""
        of_the_tests = self.eval.verifier if self.data.name == "file" else None
        return own_verifier(self.reward.verifier or of_the_tests)

    @property
    def test_verifier(self) -> str | None:
        """The function that judges the user's test files and the validation split, or None for the grader."""
        return own_verifier(self.eval.verifier or self.reward.verifier)

    @property
    def needs_gold(self) -> bool:
        """Whether every training problem must have a gold answer."""
        reward = self.reward
        has_other_signal = reward.functions or self.objective.teacher_coef
        has_own_rewards = self.objective.source == "rollouts" and has_other_signal and not reward.correct
        may_be_judged = self.env.factory and self.objective.source != "solutions"  # the plan asks the class
        return not (self.training_verifier or has_own_rewards or may_be_judged or self.env.expert)


def own_verifier(setting: str | None) -> str | None:
    """Return the user's function that a verifier key names, or None for the grader."""
    return None if setting == GRADER else setting


def staged_name(objective: str, then: Sequence[Mapping[str, Any]] | None) -> str:
    """Return the name of a run's objectives, such as sft_then_grpo. `then` is that of a composed config."""
    return "_then_".join([objective, *(stage["objective.name"] for stage in then or () if "objective.name" in stage)])[
        :80
    ]


def labelled(objective: str, label: str | None) -> str:
    """Return the name of a variant in folders, W&B and the report."""
    return f"{objective}+{label}" if label else objective
