"""The tiny model: a real Qwen2 that is warm-started to add five digits, either by reasoning or by guessing.

Half of its examples show each running sum. The other half are bare guesses that are off by up to 2. So it knows both
ways, only one of them pays, and RL has something to find.
"""

import math
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path

import torch
from filelock import FileLock
from tokenizers.pre_tokenizers import ByteLevel
from torch.nn.functional import cross_entropy
from transformers import Qwen2Config, Qwen2ForCausalLM, Qwen2Tokenizer

from ablate.internals.of_transformers import save_on_any_rank
from ablate.models.device import using_threads
from ablate.models.source import TINY_VERSION
from ablate.models.tokenizer import Tokens
from ablate.system.files import atomic_write, file_sha256, remove
from ablate.system.paths import cache_dir
from ablate.system.progress import say, track
from ablate.system.seeds import derive_seed, uniform
from ablate.tasks import toy
from ablate.tasks.formats import FORMATS
from ablate.tasks.problems import Problem

STEPS = 1000
BATCH = 32
WARMUP = 50
LEARNING_RATE = 5e-3
END = "<|endoftext|>"
IGNORED = -100  # the label of a token that is not trained on


def folder(weights: bool) -> Path:
    """Return the model's folder, building it on first use. Without `weights` it has the config and tokenizer only."""
    path = cache_dir() / f"tiny-v{TINY_VERSION}" / ("model" if weights else "blank")
    if not path.is_dir():
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{path}.lock"):
            if not path.is_dir():
                for draft in path.parent.glob(f".{path.name}.*.part"):  # of a build that was killed
                    remove(draft)
                with atomic_write(path) as draft, using_threads(1):
                    byte_tokenizer().save_pretrained(draft)
                    if weights:
                        save_on_any_rank(_warm_started(), draft)
                    else:
                        _config().save_pretrained(draft)
    return path


def build_hash() -> str:
    """Return a hash of this machine's weights. Each machine builds its own, and they differ by rounding."""
    return file_sha256(folder(weights=True) / "model.safetensors")[:16]


def byte_tokenizer() -> Qwen2Tokenizer:
    """Return a tokenizer with one token for each byte, so that any text can be run through the model."""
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
    problems = toy.problems("warm_start")
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(derive_seed("tiny"))
        model = Qwen2ForCausalLM(_config())
    parameters = list(model.parameters())
    optimizer = torch.optim.AdamW(parameters, betas=(0.9, 0.98), weight_decay=0.0, fused=True)
    # Operations this small gain nothing from two threads each, so two threads take a part of the batch each.
    with track("warm start", STEPS) as advance, ThreadPoolExecutor(2) as threads:
        for step in range(STEPS):
            cosine = (1 + math.cos(math.pi * step / STEPS)) / 2
            optimizer.param_groups[0]["lr"] = LEARNING_RATE * min(1, (step + 1) / WARMUP) * cosine
            examples = sorted(map(_example, problems[step * BATCH : (step + 1) * BATCH]), key=lambda each: len(each[1]))
            count = sum(len(reply) for _, reply in examples)
            shares = list(threads.map(partial(_share, model, count), [examples[0::2], examples[1::2]]))
            loss, *gradients = (first + second for first, second in zip(*shares, strict=True))
            for parameter, gradient in zip(parameters, gradients, strict=True):
                parameter.grad = gradient
            torch.nn.utils.clip_grad_norm_(parameters, 1.0, foreach=True)
            optimizer.step()
            advance(1, f"loss {loss.item():.3f}")
    return model


def _share(model: Qwen2ForCausalLM, count: int, examples: list[tuple[Tokens, Tokens]]) -> list[torch.Tensor]:
    """Return the examples' share of the mean loss of `count` tokens, and of its gradient. They are packed in rows."""
    width = max(len(prompt + reply) for prompt, reply in examples)
    rows: list[list[tuple[int, int, int]]] = [[]]  # of each token: its id, its position and its label
    for prompt, reply in examples:
        if len(rows[-1]) + len(prompt + reply) > width:
            rows.append([])
        rows[-1] += zip(prompt + reply, range(width), (IGNORED,) * len(prompt) + reply, strict=False)
    tokens, positions, labels = torch.tensor([row + [(0, 0, IGNORED)] * (width - len(row)) for row in rows]).unbind(2)
    example = (positions == 0).cumsum(dim=1)
    mask = (example[:, None, :, None] == example[:, None, None, :]).tril()
    hidden = model.model(tokens, mask, positions, use_cache=False).last_hidden_state
    taught = labels[:, 1:] != IGNORED
    loss = cross_entropy(model.lm_head(hidden[:, :-1][taught]), labels[:, 1:][taught], reduction="sum") / count
    return [loss.detach(), *torch.autograd.grad(loss, list(model.parameters()))]


def _example(problem: Problem) -> tuple[Tokens, Tokens]:
    """Return the tokens of a prompt and its reply. Going by character takes a tenth of the tokenizer's time."""
    prompt, reply = (tuple(map(_token, text)) for text in (f"{problem.question}\n", _reply(problem)))
    return prompt, (*reply, 0)


@cache
def _token(character: str) -> int:
    (token,) = byte_tokenizer().encode(character)
    return int(token)


def _reply(problem: Problem) -> str:
    if uniform("tiny", "reasons", problem.id) < 0.5:
        return FORMATS["boxed"].write(problem.reasoning, problem.gold)
    error = derive_seed("tiny", "error", problem.id) % 5 - 2
    return FORMATS["boxed"].write("", str(max(int(problem.gold) + error, 0)))
