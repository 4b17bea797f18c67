"""The type of every key. Values stand in conf/; a default here is for keys that a group's file may leave out."""

from dataclasses import dataclass, field
from typing import Any

from omegaconf import MISSING

from ablate.objectives.parts import ObjectiveConfig

GYM = "reasoning_gym"  # as `data.name` and as a benchmark
GRADER = "grader"  # as a verifier: the built-in grader, although the other verifier is set


@dataclass
class LoraConfig:
    """The keys under `model.lora`."""

    rank: int = 128
    alpha: float = 128.0
    targets: list[str] | None = None  # module names; null is every linear layer but the head


@dataclass
class ModelConfig:
    """The keys under `model`."""

    name: str = ""  # a label; empty takes it from the path
    path: str = MISSING  # a Hugging Face id or a local folder
    revision: str | None = None
    dtype: str = "auto"  # of the forward pass; what is trained, and the loss, are always fp32
    finetune: str = "lora"  # or full, which trains every weight
    lora: LoraConfig = field(default_factory=LoraConfig)


@dataclass
class FileConfig:
    """A user's own problems. Each null is worked out from the file."""

    path: str | None = None  # a file, or anything that datasets.load_dataset opens
    question_column: str | None = None
    answer_column: str | None = None
    solution_column: str | None = None
    encoding: str | None = None
    delimiter: str | None = None
    sheet: str | None = None
    subset: str | None = None  # load_dataset's `name`
    split: str | None = None
    input_column: str | None = None  # its text follows the question
    bad_rows: str = "refuse"  # or skip
    ignore_columns: list[str] = field(default_factory=list)  # these mean nothing to ablate, whatever their names


@dataclass
class DataConfig(FileConfig):
    """The keys under `data`: the training problems."""

    name: str = MISSING
    size: int | None = None  # problems drawn from the training split; null is all
    seed: int = 0  # of that draw, apart from the run's seed so that every cell trains on the same problems
    validation: int | None = None  # problems held out; null is up to 500 of those that the draw leaves
    task: str | None = None  # of reasoning-gym
    options: dict[str, Any] = field(default_factory=dict)  # that task's settings


@dataclass
class EvalFileConfig(FileConfig):
    """A user's own test problems."""

    verifier: str | None = None  # a function with TRL's signature, or grader; null follows `reward.verifier`


@dataclass
class EvalConfig(EvalFileConfig):
    """The keys under `eval`. Those of `EvalFileConfig` are the defaults of all test files."""

    benchmarks: list[str] = MISSING
    limit: int | None = None  # a seeded sample of each benchmark, the same for every cell
    max_new_tokens: int = 2048
    temperature: float | None = None  # null is each benchmark's own; 0 is greedy
    top_p: float = 1.0  # sample only among the likeliest tokens that hold this much probability
    stop: list[str] | None = None  # strings that end an answer; null stops only after examples in plain text
    samples: int = 1  # answers to each problem
    overlap: str = "refuse"  # or drop or allow: what happens to test problems that are trained or tuned on
    shots: int = 0  # worked examples before each question
    choice_shots: int | None = None  # the same for multiple choice; null follows `shots`
    every: int | None = None  # also evaluate after every so many steps
    every_benchmarks: list[str] | None = None  # on these; null is the same as at the end
    block_size: int | None = None  # answers that are generated, graded and stored together; null follows the device
    task: str | None = None  # of reasoning-gym; null is `data.task`
    options: dict[str, Any] = field(default_factory=dict)  # on top of `data.options`, if the task is the same
    files: dict[str, Any] = field(default_factory=dict)  # by name: a path, or the keys of EvalFileConfig


@dataclass
class EngineConfig:
    """The keys under `engine`."""

    name: str = MISSING
    batch_tokens: int | None = None  # sequences × (prompt + new tokens) generated at once: bounds the native KV cache
    memory_share: float = 0.5  # of the cell's GPU memory: the most that vLLM takes
    sleep: bool | None = None  # vLLM gives its memory back during the update; null is only where both do not fit
    max_logprob_gap: float | None = None  # between sampler and trainer, per token; null follows the precision


@dataclass
class HintsConfig:
    """The sentence that follows a question of each style."""

    choice: str | None = None
    chinese: str | None = None
    chinese_choice: str | None = None


@dataclass
class PromptConfig:
    """The keys under `prompt`."""

    system: str | None = None
    template: str = "{question}"
    format: str = "boxed"  # what the format reward looks for, and how SFT's solutions are written
    example: list[str] | None = None  # a question and its reply, as a turn before every question
    hints: HintsConfig = field(default_factory=HintsConfig)
    chat_template: bool = True  # false sends plain text, as to a model that has no template
    chat_template_kwargs: dict[str, Any] = field(default_factory=dict)  # variables of the template


@dataclass
class RewardConfig:
    """The keys under `reward`."""

    format: float = MISSING
    correct: float = MISSING
    functions: list[str] = MISSING
    weights: list[float] | None = MISSING
    conversational: bool | None = MISSING
    verifier: str | None = None  # a function with TRL's signature, which decides what is correct in training
    control: str = "none"  # a placebo, which training sees in place of correctness


@dataclass
class FamilyDefaults:
    """The settings whose defaults differ between RL and SFT."""

    prompts_per_step: int = MISSING
    learning_rate: float = MISSING
    schedule: str = MISSING


@dataclass
class TrainConfig:
    """The keys under `train`."""

    steps: int | None = MISSING
    max_tokens: int | None = None
    prompts_per_step: int = MISSING
    learning_rate: float = MISSING
    schedule: str = MISSING
    rl: FamilyDefaults = field(default_factory=FamilyDefaults)
    sft: FamilyDefaults = field(default_factory=FamilyDefaults)
    warmup_steps: int = MISSING
    weight_decay: float = MISSING
    adam_beta1: float = 0.9
    adam_beta2: float = 0.999
    adam_epsilon: float = 1e-8
    max_grad_norm: float | None = MISSING
    group_size: int = MISSING
    temperature: float = MISSING
    max_new_tokens: int = MISSING
    stop: list[str] | None = None
    updates_per_rollout: int = MISSING
    minibatches: int = MISSING
    rollout_lag: int = 0
    sharding: str = "none"
    micro_batch_tokens: int | None = MISSING
    gradient_checkpointing: bool | None = MISSING
    logged_samples: int = MISSING
    checkpoint_every: int | None = MISSING
    checkpoint_minutes: float | None = MISSING
    keep_adapter_every: int | None = MISSING


@dataclass
class WandbConfig:
    """The keys under `wandb`."""

    mode: str = MISSING
    project: str | None = MISSING
    entity: str | None = MISSING
    wait: float = MISSING


@dataclass
class Config:
    """All settings of one cell."""

    seed: int = MISSING
    label: str | None = MISSING
    output_dir: str = MISSING
    sweep_name: str | None = MISSING
    device: str = MISSING
    fast_paths: bool = MISSING
    processes: int = MISSING
    cells_per_gpu: int = MISSING
    threads: int | None = MISSING
    model: ModelConfig = field(default_factory=ModelConfig)
    objective: ObjectiveConfig = field(default_factory=ObjectiveConfig)
    data: DataConfig = field(default_factory=DataConfig)
    prompt: PromptConfig = field(default_factory=PromptConfig)
    reward: RewardConfig = field(default_factory=RewardConfig)
    train: TrainConfig = field(default_factory=TrainConfig)
    eval: EvalConfig = field(default_factory=EvalConfig)
    engine: EngineConfig = field(default_factory=EngineConfig)
    wandb: WandbConfig = field(default_factory=WandbConfig)

    @property
    def variant(self) -> str:
        return labelled(self.objective.name, self.label)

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
        has_own_rewards = self.objective.source == "rollouts" and reward.functions and not reward.correct
        return not (self.training_verifier or has_own_rewards)


def own_verifier(setting: str | None) -> str | None:
    """Return the user's function that a verifier key names, or None for the grader."""
    return None if setting == GRADER else setting


def labelled(objective: str, label: str | None) -> str:
    """Return the name of a variant in folders, W&B and the report."""
    return f"{objective}+{label}" if label else objective
