"""`python -m benchmarks.speed [PART ...]`. Each side runs in a new process."""

import argparse
import json
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import torch

from ablate.cell.placement import place
from ablate.cell.planning import make_plan
from ablate.models.fused.cpu import prefers_onednn
from ablate.models.loading import load_tokenizer
from ablate.models.source import resolve
from ablate.models.tiny import byte_tokenizer
from ablate.sweep.costs.estimates import estimate
from ablate.system.paths import cache_dir
from benchmarks import gpu_report
from benchmarks.architectures import ARCHITECTURES, saved
from benchmarks.speed.episodes import LENGTH
from benchmarks.speed.floor import least_operations, operations_per_second
from benchmarks.speed.side import MARK, composed
from benchmarks.speed.tricks import EVALUATION_TRICKS, STEP_TRICKS
from benchmarks.speed.turns import Player, take_turns

ROOT = Path(__file__).parents[2]
STEP = ("eval=none", f"reward.functions=['{ROOT}/benchmarks/speed/reward.py:alternating']")
HEADLINE = ("model=smol135", "train.prompts_per_step=4", "train.max_new_tokens=256", *STEP)
TRICKS_STEP = (*HEADLINE, "train.prompts_per_step=3", "train.group_size=7", "train.max_new_tokens=96")
SECOND = ("train.prompts_per_step=2", "train.group_size=4", "train.max_new_tokens=64", *STEP)
EVALUATION = ("model=smol135", "objective=base", "eval=gsm8k", "eval.limit=64", "eval.max_new_tokens=192")
TRICKS_EVALUATION = (*EVALUATION, "engine=native", "eval.limit=16", "eval.shots=5")
EPISODES = (*HEADLINE, "engine=native", "train.prompts_per_step=2", f"train.max_new_tokens={LENGTH}")
PAPER = ("data=toy", "train.steps=2", "engine=native", *STEP)  # its step, on problems that need no download
PAPER_ON_A_CPU = ("train.prompts_per_step=1", "train.max_new_tokens=8", "prompt=bare")
PARTS = ("step", "second_shape", "qwen3", "full", "evaluation", "scaling", "episodes")
PARTS += ("tricks", "evaluation_tricks", "steady", "architectures")


@dataclass(frozen=True)
class Side:
    name: str
    function: str
    overrides: Sequence[str]
    keywords: dict[str, Any] = field(default_factory=dict)
    python: str = sys.executable
    turn: float = 1.0  # seconds, so that the sides end at about the same time


def sides_of(part: str, trl: dict[str, Any]) -> list[Side]:
    """Ours comes first."""
    if part == "evaluation":
        with_vllm = sys.executable if find_spec("vllm") else str(ROOT / ".venv-vllm" / "bin" / "python")
        native, shots = (*EVALUATION, "engine=native"), "eval.shots=5"
        sides = [
            Side("ablate", "ours:answers", native),
            Side("transformers' generate", "peers:generate_answers", EVALUATION, turn=2.5),
            Side("ablate with five shots", "ours:answers", (*native, shots), turn=0.8),
            Side("generate with five shots", "peers:generate_answers", (*EVALUATION, shots), turn=8),
            Side("ablate with the default limit", "ours:answers", (*native, "eval.max_new_tokens=2048"), turn=3),
        ]
        vllm = Side("ablate with vLLM", "ours:answers", (*EVALUATION, "engine=vllm"), python=with_vllm)
        return [*sides, vllm] if Path(with_vllm).exists() else sides
    if part == "evaluation_tricks":
        return sides_of_evaluation_tricks()
    if part == "scaling":
        short = (*HEADLINE, "train.max_new_tokens=32")
        return [
            Side(f"{count} prompts", "ours:step", (*short, f"train.prompts_per_step={count}"), turn=turn)
            for count, turn in ((4, 0.5), (40, 5))
        ]
    if part == "episodes":
        return [
            Side("one turn", "episodes:step", EPISODES, {"has_turns": False}),
            Side("8 turns", "episodes:step", EPISODES, {"has_turns": True}),
            Side(
                "8 turns without reuse", "episodes:step", EPISODES, {"has_turns": True, "keeps_cache": False}, turn=1.5
            ),
        ]
    work = (*HEADLINE, "model.finetune=full") if part == "full" else HEADLINE
    if name := {"second_shape": "qwen05", "qwen3": "qwen3_06"}.get(part):
        smol = composed(["model=smol135"]).model
        tokenizer = load_tokenizer(resolve(smol.path, smol.revision)).pretrained
        work = (f"model.path='{saved(name, tokenizer, cache_dir() / 'random' / name)}'", *SECOND)
    return [Side("ablate", "ours:step", work), Side("TRL", "peers:trl_step", work, trl, turn=2.5)]


def sides_of_tricks() -> Iterator[list[Side]]:
    """The fast path beside itself without each trick, in as few sides at once as fit in memory."""
    unused = ("idle rows", "transposed products", "merged adapters in generation") if prefers_onednn() else ("oneDNN",)
    names = [name for name in STEP_TRICKS if name not in unused]
    sides = [Side(f"without {name}", "ours:without", TRICKS_STEP, {"trick": name}) for name in names]
    sides.append(Side("fast_paths=false", "ours:step", (*TRICKS_STEP, "fast_paths=false"), turn=2))
    for start in range(0, len(sides), 5):
        yield [Side("ablate", "ours:step", TRICKS_STEP), *sides[start : start + 5]]


def sides_of_evaluation_tricks() -> list[Side]:
    names = [name for name in EVALUATION_TRICKS if name != "packed weights" or prefers_onednn()]
    sides = [Side(f"without {name}", "ours:without", TRICKS_EVALUATION, {"trick": name}) for name in names]
    return [Side("ablate", "ours:answers", TRICKS_EVALUATION), *sides]


def measured(sides: Sequence[Side], overrides: Sequence[str], large: bool = False) -> list[dict[str, Any]]:
    """On a GPU or with a large model, the sides run one by one, since a stopped process keeps its memory."""
    if len(sides) > 1 and (large or torch.cuda.is_available()):
        return [run for side in sides for run in measured([side], overrides)]
    with ExitStack() as stack:
        players = {}
        for side in sides:
            player = _player(side, overrides, Path(stack.enter_context(TemporaryDirectory())))
            stack.callback(player.end)
            players[player] = side
        if failed := take_turns({player: side.turn for player, side in players.items()}):
            sys.exit(f"{players[failed].name} failed:\n{failed.log.read_text(errors='replace')[-3000:]}")
        logs = {player: player.log.read_text(errors="replace") for player in players}
    lines = [log.rpartition(MARK)[2].partition("\n")[0] for log in logs.values()]
    print(*(f"  {side.name}: {line}" for side, line in zip(sides, lines, strict=True)), sep="\n", flush=True)
    return [json.loads(line) for line in lines]


def _player(side: Side, overrides: Sequence[str], folder: Path) -> Player:
    command = [side.python, "-m", "benchmarks.speed.side", side.function, json.dumps(side.keywords)]
    return Player([*command, *side.overrides, *overrides], os.environ | {"HF_HUB_DISABLE_TELEMETRY": "1"}, folder, ROOT)


def compare(part: str, sides: Sequence[Side], rounds: int, overrides: Sequence[str]) -> list[list[dict[str, Any]]]:
    """Print a table of the sides, and return each one's runs."""
    runs: list[list[dict[str, Any]]] = [[] for _ in sides]
    for _ in range(rounds):
        for own, run in zip(runs, measured(sides, overrides, large=part == "architectures"), strict=True):
            own.append(run)
        if "eval=none" in sides[0].overrides:
            configs = [composed([*side.overrides, *overrides]) for side in sides]
            rate = max(map(operations_per_second, configs))
            for config, own in zip(configs, runs, strict=True):
                own[-1]["floor"] = least_operations(config, own[-1]) / rate
    print("\n| | Generation, s | Update, s | Whole, s | Tokens | ms a token | Against the first | Peak GB | Floor, s |")
    print("|---" * 9 + "|")
    pace = [[1000 * run["seconds"] / run["tokens"] for run in own] for own in runs]
    for side, own, paces in zip(sides, runs, pace, strict=True):
        cells = [
            spread([run["generation"] for run in own]),
            spread([run["seconds"] - run["generation"] for run in own]),
            spread([run["seconds"] for run in own]),
            f"{median(run['tokens'] for run in own):,.0f}",
            spread(paces),
            spread([mine / first for mine, first in zip(paces, pace[0], strict=True)]),
            spread([run["memory"] / 1e9 for run in own]),
            spread([run["floor"] for run in own if "floor" in run]),
        ]
        print(f"| {side.name} | {' | '.join(cells)} |", flush=True)
    return runs


def compare_architectures(trl: dict[str, Any], overrides: Sequence[str]) -> None:
    """Time one step of each of the paper's architectures, and set its peak memory beside `check`'s estimate."""
    for name in ARCHITECTURES:
        print(f"\n### {name}\n", flush=True)
        model = saved(name, byte_tokenizer(), cache_dir() / "random" / f"{name}-bytes")
        work = [f"model.path='{model}'", *PAPER, *(() if torch.cuda.is_available() else PAPER_ON_A_CPU)]
        sides = [Side("ablate", "ours:step", work), Side("TRL", "peers:trl_step", work, trl, turn=2.5)]
        (ours,), (theirs,) = compare("architectures", sides, 1, overrides)
        plan = make_plan(composed([*work, *overrides]))
        facts = {
            "overrides": [*work[1:], *overrides],
            "times_as_fast": (theirs["seconds"] / theirs["tokens"]) / (ours["seconds"] / ours["tokens"]),
            "ablate": ours | {"estimated_memory": estimate(plan).memory},
            "trl": theirs,
        }
        gpu_report.record("steps", f"{name} with engine={place(plan).engine}", facts)
    print(f"\nWritten: {gpu_report.FILE}")


def spread(values: Sequence[float]) -> str:
    """The median and the range."""
    if not any(values):
        return ""
    least, middle, most = (f"{value:.3g}" for value in (min(values), median(values), max(values)))
    return middle if least == most else f"{middle} ({least}–{most})"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed")
    parser.add_argument(
        "words", nargs="*", help=f"any of {', '.join(PARTS)} (default: all), and overrides for all sides"
    )
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--trl", type=json.loads, default={}, help="as JSON: arguments of GRPOConfig, and onednn")
    arguments = parser.parse_intermixed_args()
    overrides = [word for word in arguments.words if "=" in word]
    parts = [word for word in arguments.words if "=" not in word] or PARTS
    if unknown := set(parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}. Choose from: {', '.join(PARTS)}")
    print(torch.cuda.get_device_name() if torch.cuda.is_available() else f"CPU, {torch.get_num_threads()} threads")
    for part in parts:
        print(f"\n## {part}\n", flush=True)
        if part == "steady":
            steady = Side("GB by step", "ours:memory_by_step", ("model=tiny", "train.steps=500", "eval=none"))
            measured([steady], overrides)
        elif part == "architectures":
            compare_architectures(arguments.trl, overrides)
        elif part == "tricks":
            for sides in sides_of_tricks():
                compare(part, sides, arguments.rounds, overrides)
        else:
            compare(part, sides_of(part, arguments.trl), arguments.rounds, overrides)


if __name__ == "__main__":
    main()
