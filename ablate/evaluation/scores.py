"""From graded answers to an evaluation's figures."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from math import comb
from statistics import fmean
from typing import Any

from ablate.evaluation.episodes import episode_figures

Row = Mapping[str, Any]

MIN_CUT_OFF = 0.01  # a smaller share of answers cannot move an accuracy by a point


def scores(answers: Sequence[Row]) -> dict[str, Any]:
    """Return an evaluation's figures. An answer on which the grader failed is not correct, and is counted apart."""
    correct = sum(answer["correct"] for answer in answers)
    failures = Counter(answer["failure"] for answer in answers)
    by_problem, by_subset = _verdicts_by("id", answers), _verdicts_by("subset", answers)
    figures = {
        "n": len(answers),
        "correct": correct,
        "accuracy": correct / len(answers),
        "problems": len(by_problem),
        "truncated": sum(answer["finish_reason"] == "length" for answer in answers),
        "unanswered": sum(not answer["rule"] and not answer["failure"] for answer in answers),
        "timeouts": failures["timeout"],
        "errors": failures["error"],
        "grader_version": answers[0]["grader_version"],
    }
    if (samples := len(answers) // len(by_problem)) > 1:
        right = [sum(verdicts) for verdicts in by_problem.values()]
        figures["pass_at"] = {str(k): fmean(pass_at(k, samples, c) for c in right) for k in range(1, samples + 1)}
    if (distinct := len({problem_key(answer) for answer in answers})) < len(by_problem):
        figures["distinct_problems"] = distinct
    if by_subset:
        figures["subsets"] = {name: {"n": len(each), "correct": sum(each)} for name, each in by_subset.items()}
        figures["mean_over_subsets"] = fmean(map(fmean, by_subset.values()))
    return figures | (episode_figures(answers) if "ending" in answers[0] else {})


def marks_text(cut_off: float, overlap: int) -> str:
    """Return what must stand beside an accuracy, such as "44% cut off", from that share and the problems trained on."""
    marks = [f"{cut_off:.0%} cut off"] if cut_off >= MIN_CUT_OFF else []
    marks += [f"{overlap:,} problem{'s' * (overlap > 1)} trained on"] if overlap else []
    return ", ".join(marks)


def accuracy_text(entry: Row) -> str:
    """Return the accuracy in an entry of result.json with its marks, such as "40.0% (44% cut off)"."""
    marks = marks_text(entry.get("truncated", 0) / entry["n"], entry.get("overlap", 0))
    if "return_range" in entry:
        low, high = entry["return_range"]  # unlike `mean_return`, the score has the lowest for a broken-off episode
        marks = ", ".join(filter(None, [f"mean return {low + entry['accuracy'] * (high - low):.3g}", marks]))
    return f"{entry['accuracy']:.1%}" + (f" ({marks})" if marks else "")


def problem_key(answer: Row) -> str:
    """Return what the answers to a problem share with the answers to its repeats."""
    return f"{answer.get('context', '')} {answer.get('question', answer['id'])}".strip()


def pass_at(k: int, samples: int, correct: int) -> float:
    """Return the share of the sets of k samples that hold a correct one, the estimate of Chen et al. (2021)."""
    return 1 - comb(samples - correct, k) / comb(samples, k)


def _verdicts_by(field: str, answers: Sequence[Row]) -> dict[str, list[bool]]:
    verdicts = defaultdict(list)
    for answer in answers:
        if field in answer:
            verdicts[answer[field]].append(answer["correct"])
    return verdicts
