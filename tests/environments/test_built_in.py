"""The rules of the two built-in games, and the limits on their scores that the docs state."""

import random
from statistics import fmean

import pytest

from ablate.environments import calculator, guess


def mean_return(game, policy, turns, games=5000):
    returns = []
    for seed in range(games):
        messages, reward = [{"role": "user", "content": game.reset(seed=seed)[0]}], 0.0
        for _ in range(turns):
            move = policy(messages)
            text, reward, is_over, _, info = game.step(move)
            assert info == {}
            messages += [{"role": "assistant", "content": move}, {"role": "user", "content": text}]
            if is_over:
                break
        returns.append(reward)
    return fmean(returns)


def halving(messages):
    low, high = map(int, messages[-1]["content"].split("-"))
    return str((low + high) // 2)


def always_calculating(messages):
    first, *others = messages[0]["content"].split("+")
    total, left = messages[-1]["content"] if messages[1:] else first, others[len(messages) // 2 :]
    return f"{total}+{left[0]}" if left else f"\\boxed{{{total}}}"


@pytest.mark.parametrize(
    ("game", "expert", "best", "turns", "limit"),
    [
        (guess.Guess(), guess.expert, halving, 3, 0.7),
        (calculator.Calculator(), calculator.expert, always_calculating, 4, 2 / 3),
    ],
)
def test_good_play_stays_well_below_100_percent_and_the_expert_well_below_that(
    game, expert, best, turns, limit, monkeypatch
):
    monkeypatch.setattr(random, "random", random.Random(0).random)
    assert mean_return(game, best, turns) == pytest.approx(limit, abs=0.03)
    assert mean_return(game, expert, turns) < limit - 0.25


@pytest.mark.parametrize("game", [guess.Guess(), calculator.Calculator()])
@pytest.mark.parametrize("move", ["", "1 or 2", "9**9**9", pytest.param("9" * 5000, id="long")])
def test_any_other_text_is_an_invalid_move(game, move):
    game.reset(seed=1)
    assert game.step(move)[1:] == (0.0, False, False, {"is_action_valid": False})
