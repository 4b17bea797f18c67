"""The tiny model: a real Qwen2 that is warm-started to add five digits, either by reasoning or by guessing.

Half of its examples show each running sum. The other half are bare guesses that are off by up to 2. So it knows both
ways, only one of them pays, and RL has something to find.
"""

import math
from pathlib import Path

import torch
from filelock import FileLock
from tokenizers.pre_tokenizers import ByteLevel
from transformers import Qwen2Config, Qwen2ForCausalLM, Qwen2Tokenizer

from ablate.files import file_sha256, remove, written_whole
from ablate.models.codec import Codec
from ablate.models.device import CORES, using_threads
from ablate.models.source import TINY_VERSION
from ablate.paths import cache_dir
from ablate.progress import say, track
from ablate.seeds import derive_seed, uniform
from ablate.tasks import toy
from ablate.tasks.formats import FORMATS
from ablate.tasks.problems import Problem
from ablate.tasks.prompts import Prompt

STEPS = 1000
BATCH = 32
WARMUP = 50
LEARNING_RATE = 5e-3
END = "<|endoftext|>"
IGNORED = -100  # transformers' label for a token that is not trained on


def folder(weights: bool) -> Path:
    """The cached model, built on first use. Without `weights`, only its config and tokenizer, which take no time."""
    path = cache_dir() / f"tiny-v{TINY_VERSION}" / ("model" if weights else "blank")
    if not path.is_dir():
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{path}.lock"):
            if not path.is_dir():
                for draft in path.parent.glob(f".{path.name}.*.part"):  # of a build that was killed
                    remove(draft)
                with written_whole(path) as draft, using_threads(min(CORES, 2)):  # alike whichever cell builds it
                    byte_tokenizer().save_pretrained(draft)
                    (_warm_started() if weights else _config()).save_pretrained(draft)
    return path


def build_hash() -> str:
    """Each machine builds its own weights, which differ by rounding."""
    return file_sha256(folder(weights=True) / "model.safetensors")[:16]


def byte_tokenizer() -> Qwen2Tokenizer:
    """One token for each byte, so that any benchmark's text can be run through the model."""
    return Qwen2Tokenizer(vocab={token: index for index, token in enumerate([END, *sorted(ByteLevel.alphabet())])})


def _config() -> Qwen2Config:
    return Qwen2Config(
        architectures=[Qwen2ForCausalLM.__name__],
        vocab_size=257,
        hidden_size=64,
        intermediate_size=176,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=4,
        max_position_embeddings=8192,
        initializer_range=0.08,  # the usual 0.02 suits wide models; with it this one hardly learns to add
        tie_word_embeddings=True,
        eos_token_id=0,
    )


def _warm_started() -> Qwen2ForCausalLM:
    say("Building the tiny model. This happens once.")
    codec = Codec(byte_tokenizer(), end_tokens=(0,), max_positions=None)
    problems = toy.problems("warm_start")
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(derive_seed("tiny"))
        model = Qwen2ForCausalLM(_config())
    optimizer = torch.optim.AdamW(model.parameters(), betas=(0.9, 0.98), weight_decay=0.0)
    with track("warm start", STEPS) as advance:
        for step in range(STEPS):
            cosine = (1 + math.cos(math.pi * step / STEPS)) / 2
            optimizer.param_groups[0]["lr"] = LEARNING_RATE * min(1, (step + 1) / WARMUP) * cosine
            tokens, labels = _batch(problems[step * BATCH : (step + 1) * BATCH], codec)
            loss = model(input_ids=tokens, labels=labels, use_cache=False).loss
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
            advance(1, f"loss {loss.item():.3f}")
    return model


def _batch(problems: tuple[Problem, ...], codec: Codec) -> tuple[torch.Tensor, torch.Tensor]:
    """Token ids and labels, both [B, T]."""
    prompts = [codec.encode_prompt(Prompt(None, problem.question)) for problem in problems]
    replies = [codec.encode_solution(_reply(problem)) for problem in problems]
    rows = [torch.tensor(prompt + reply) for prompt, reply in zip(prompts, replies, strict=True)]
    labels = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=IGNORED)
    tokens = labels.clamp(min=0)
    labels[:, : len(prompts[0])] = IGNORED  # all questions have the same length
    return tokens, labels


def _reply(problem: Problem) -> str:
    if uniform("tiny", "reasons", problem.id) < 0.5:
        return FORMATS["boxed"].write(problem.reasoning, problem.gold)
    error = derive_seed("tiny", "error", problem.id) % 5 - 2
    return FORMATS["boxed"].write("", str(max(int(problem.gold) + error, 0)))
