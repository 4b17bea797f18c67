"""The loop of turns, with the faults that are known from other trainers."""

import random
from dataclasses import replace

import numpy as np
import pytest
import torch

from ablate.environments.tools import tool_schemas
from ablate.evaluation.episodes import scaled_return
from ablate.evaluation.scores import accuracy_text
from ablate.models.turns import TurnFormat
from ablate.plugins.rewards import load_function
from ablate.store.health import GAME_ERRORS, TOOL_ERRORS, evaluation_faults, training_faults
from ablate.system.errors import AblateError
from ablate.tasks import seeded
from ablate.tasks.problems import Problem
from ablate.training.episode_metrics import episode_metrics
from tests.environments.scripted import (
    SEEDS,
    Script,
    call,
    chat_tokenizer,
    environment,
    own,
    pieces,
    play,
    play_one,
    tasks_of,
)

SUM = [Problem("sum", "What is twice 21?", gold="42")]


def contents(episode):
    return [message["content"] for message in episode.conversation.messages]


def faults_of(episodes):
    row = episode_metrics(episodes) | {"tokens": 1}
    return training_faults([row], {"train.steps": 1})


def test_sampled_tokens_are_never_encoded_again():
    env = environment("Obedient", "qwen2_5")
    spelt_out = tuple(token for character in "<|im_start|>" for token in env.tokenizer.encode(character))
    half_a_character = env.tokenizer.encode("é")[:1]
    first = spelt_out + half_a_character + env.tokenizer.end_tokens
    assert env.tokenizer.encode_solution(env.tokenizer.decode(first)) != first
    script = Script(env.tokenizer, [[first, "win"]])
    (reply,) = env.answer(tasks_of(SEEDS[:1], 1), script)
    (opening,), (continued,), closing = script.rounds
    assert continued.prompt[: len(opening.prompt) + len(first)] == opening.prompt + first
    assert reply.tokens[: len(first)] == first
    assert closing == []


def test_earlier_thinking_stays_although_qwen3s_template_deletes_it():
    env = environment("Obedient", "qwen3")
    episode = play_one(env, "<think>\nmy plan\n</think>\n\nstep", "win")
    chat = episode.conversation.fields()["messages"]
    chat[2]["content"] = "After"  # the game has echoed the move
    assert "my plan" not in env.tokenizer.render(chat, open_reply=False)
    assert pieces(episode, env.tokenizer)[0] == "<think>\nmy plan\n</think>\n\nstep<|im_end|>win<|im_end|>"


@pytest.mark.parametrize(
    ("name", "tokens"),
    [
        ("qwen2_5", {}),
        ("smollm2", {}),
        ("llama3_2", {"end": "<|eot_id|>", "others": ("<|start_header_id|>", "<|end_header_id|>")}),
        ("gemma3", {"end": "<end_of_turn>", "others": ("<start_of_turn>",)}),
        ("phi3", {"end": "<|end|>", "others": ("<|user|>", "<|assistant|>")}),
    ],
)
def test_the_pieces_add_up_to_the_templates_own_chat(name, tokens):
    env = replace(environment("Obedient"), tokenizer=chat_tokenizer(name, **tokens))
    episode = play_one(env, "one", "two", "win")
    *chat, last_reply, _ = episode.conversation.fields()["messages"]
    expected = env.tokenizer.encode_chat(chat) + env.tokenizer.encode_solution(last_reply["content"])
    assert episode.prompt + episode.completion == expected
    assert pieces(episode, env.tokenizer)[0].split(env.tokenizer.pretrained.eos_token) == ["one", "two", "win", ""]


def test_a_turn_that_is_cut_off_gets_a_closing_token_that_is_not_trained_on():
    env = environment("Obedient", "qwen2_5", max_turn_tokens=4)
    episode = play_one(env, "rambling", "win")
    trained, inserted = pieces(episode, env.tokenizer)
    assert trained == "rambwin<|im_end|>"
    assert inserted == "<|im_end|>\n<|im_start|>user\nAfter ramb<|im_end|>\n<|im_start|>assistant\n"
    assert [turn.is_void for turn in episode.conversation.turns] == [True, False]
    assert not episode.truncated


def test_inserted_tokens_have_no_length_and_no_log_probability():
    episode = play_one(environment("Obedient"), "step", "win")
    assert len(episode.completion) == 20
    assert episode.length == 9
    assert sum(episode.sampler_logprobs) == -9
    assert episode.masked(episode.sampler_logprobs) == episode.sampler_logprobs


def test_a_group_starts_alike_although_reset_takes_no_seed():
    groups = play(environment("Drawn"), [["a"]] * 9, SEEDS)
    assert [len({episode.prompt for episode in group}) for group in groups] == [1, 1, 1]
    assert len({group[0].prompt for group in groups}) == 3
    assert play_one(environment("Drawn"), "b").prompt == groups[0][0].prompt


def test_a_group_that_cannot_be_made_to_start_alike_is_refused():
    with pytest.raises(AblateError, match=r"starts problem .* in different ways"):
        play(environment("Unseeded"), [["a"], ["b"]])


def test_episodes_that_share_the_global_generators_disturb_neither_one_another_nor_the_process():
    env, scripts = environment("Dice"), [["a", "bb", "ccc"], ["ddd", "e", "f"], ["gg", "hh", "i"]]
    before = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    together = [contents(group[0]) for group in play(env, scripts, SEEDS)]
    assert (random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()) == before
    alone = [contents(play_one(env, *script, problems=[seed])) for script, seed in zip(scripts, SEEDS, strict=True)]
    assert together == alone
    own_draws = random.Random(int(SEEDS[0].id)).randrange(10), np.random.RandomState(int(SEEDS[0].id)).randint(10)
    assert together[0][1][:2] == "{}{}".format(*own_draws)


def test_async_tools_that_run_together_keep_their_own_random_numbers():
    env, script = environment(template="qwen2_5", tools=["roll"]), [call("roll"), "done"]
    problems = [Problem(name, name, gold="1") for name in "abc"]
    together = [contents(group[0]) for group in play(env, [script] * 3, problems)]
    assert together == [contents(play_one(env, *script, problems=[problem])) for problem in problems]
    assert len({messages[1] for messages in together}) == 3


def test_a_broken_tool_is_counted_and_is_a_fault(monkeypatch):
    monkeypatch.setenv("TOOL_KEY", "a-secret-value")
    env = environment(template="qwen2_5", tools=["broken", "double"])
    episode = play_one(env, call("broken") + call("double", number=21), "\\boxed{42}", problems=SUM)
    assert contents(episode)[1].startswith("{'error': 'no server for hidden-")
    assert contents(episode)[2] == "42"
    assert episode.reward.correct
    assert episode_metrics([episode])["tool_error_share"] == 0.5
    assert faults_of([episode]) == [TOOL_ERRORS]
    assert evaluation_faults({"n": 1, **episode.conversation.fields()}) == [TOOL_ERRORS]


def test_the_models_own_bad_calls_are_counted_apart_and_are_no_fault():
    env = environment(template="qwen2_5", tools=["double"])
    episode = play_one(env, call("triple", number=1) + call("double", size=1), "\\boxed{1}", problems=SUM)
    assert contents(episode)[1] == "{'error': 'Tool triple not found.'}"
    assert episode_metrics([episode])["bad_call_share"] == 1
    assert faults_of([episode]) == []


@pytest.mark.parametrize("tool", ["hang", "wait"])
def test_a_tool_is_stopped_at_its_time_limit(tool):
    env = environment(template="qwen2_5", tools=[tool], timeout=0.02)
    episode = play_one(env, call(tool), "\\boxed{42}", problems=SUM)
    assert contents(episode)[1] == "{'error': 'The call was stopped after 0.02 seconds.'}"
    assert episode.conversation.turns[0].tool_errors == 1


def test_an_episode_whose_game_crashes_is_left_out_of_training_and_is_a_fault():
    episode = play_one(environment("Obedient"), "step", "crash")
    assert episode.conversation.ending == "error"
    assert contents(episode)[-1] == "RuntimeError: off the board"
    assert not episode.is_scored
    assert faults_of([episode]) == [GAME_ERRORS]


@pytest.mark.parametrize(
    ("replies", "settings", "ending", "tokens"),
    [
        (["step", "win"], {"limit": 20}, "finished", 20),
        (["step", "win"], {"limit": 19}, "token_limit", 19),
        (["step", "win"], {"limit": 16}, "token_limit", 5),  # the game's text would leave no room for a reply
        (["step", "step", "win"], {"max_turns": 2}, "turn_limit", 21),
        (["step", "win"], {"max_turns": 2}, "finished", 20),
        (["late", "win"], {}, "turn_limit", 5),
    ],
)
def test_the_token_limit_covers_the_whole_episode_and_each_ending_is_recorded(replies, settings, ending, tokens):
    episode = play_one(environment("Obedient", **settings), *replies)
    assert episode.conversation.ending == ending
    assert len(episode.completion) == tokens
    assert episode.truncated == (ending == "token_limit")
    assert episode.reward.correct is False
    assert episode_metrics([episode])[f"ended_{ending}_share"] == 1


def test_a_game_that_is_cut_off_gains_nothing_from_the_penalties_that_it_was_spared():
    env = environment("Obedient", limit=40, max_turns=2, success_return=-0.5)
    ((played, rambled, crashed),) = play(env, [["step", "step"], ["long" * 20], ["crash"]])
    episodes = played, rambled, crashed
    assert [episode.conversation.total_return for episode in episodes] == [-0.5, 0, 0]
    assert [episode.reward.correct for episode in episodes] == [True, False, False]
    assert [scaled_return(episode.conversation, (-1, 0)) for episode in episodes] == [0.5, 0, 0]
    entry = {"n": 3, "accuracy": 0.5 / 3, "mean_return": -0.5 / 3, "return_range": [-1, 0]}
    assert accuracy_text(entry) == "16.7% (mean return -0.833)"


def test_the_model_sees_the_prefix_and_the_suffix_of_a_games_info_once():
    episode = play_one(environment("Board"), "move", "wrapped", "win")
    observations = [turn.observation for turn in episode.conversation.turns]
    assert episode.problem.question == "Easy. Rules. Board 0"
    assert observations[1:] == ["Moved. Board 1", "Wrapped. Board 1"]
    assert episode.conversation.total_return == 1.5


def test_a_class_with_get_reward_is_a_game_only_if_it_resets_like_one():
    assert [environment(name).code.is_game for name in ("Board", "SeededStepper")] == [True, False]


def test_episodes_that_would_share_an_instance_are_refused():
    with pytest.raises(AblateError, match="the same instance"):
        play(environment("the_only_game"), [["a"], ["b"]])


def test_a_game_whose_reset_takes_no_seed_is_told_so():
    with pytest.raises(AblateError, match="If this is a game, its reset must take `seed`"):
        tool_schemas(environment("Seedless").code)


def test_a_call_in_the_last_turn_is_not_run_and_is_no_answer():
    env = environment(template="qwen2_5", tools=["double"], max_turns=1)
    episode = play_one(env, "\\boxed{42}" + call("double", number=42), problems=SUM)
    assert episode.conversation.ending == "turn_limit"
    assert len(episode.conversation.messages) == 1
    assert not episode.reward.correct


@pytest.mark.parametrize(
    ("factory", "last_reply", "is_void"),
    [
        (None, "\\boxed{41}", False),
        (None, "I wonder.", True),
        ("Counter", "Done.", False),
        ("Counter", " ", True),
        ("Counter", '<tool_call>\n{"name": "add"\n</tool_call>', True),
    ],
)
def test_a_turn_with_neither_a_call_nor_an_answer_is_void(factory, last_reply, is_void):
    env = environment(factory, "qwen2_5", tools=["double"])
    episode = play_one(env, call("double", number=1), last_reply, problems=SUM, format=0.1)
    assert [turn.is_void for turn in episode.conversation.turns] == [False, is_void]
    assert episode.reward.parts["format"] == (0 if is_void else 0.1)


def test_a_game_pays_by_turn_and_may_name_its_own_successes_and_void_moves():
    ((won, lucky, foul),) = play(environment("Obedient"), [["a", "win"], ["step", "lucky"], ["foul", "win"]])
    assert lucky.reward.by_turn == (-0.25, 5.0)
    assert lucky.reward.total == 4.75
    assert [episode.reward.correct for episode in (won, lucky, foul)] == [True, False, True]
    assert [episode.has_void_turn for episode in (won, lucky, foul)] == [False, False, True]


@pytest.mark.parametrize(
    ("control", "totals"), [("format", [1, 1, 0]), ("flipped", [0, 1, 0]), ("majority", [1, 0, 1])]
)
def test_a_placebo_replaces_the_games_rewards(control, totals):
    (group,) = play(environment("Obedient"), [["a", "win"], ["step", "lucky"], ["foul", "win"]], control=control)
    assert [episode.reward.total for episode in group] == totals
    assert [episode.reward.by_turn for episode in group] == [(), (), ()]
    assert [episode.reward.truly_correct for episode in group] == [True, False, True]


def test_a_reward_function_gets_the_instances_and_all_messages():
    env, problem = environment("Stepper", "qwen2_5"), Problem("1", "Walk.", gold="0", columns={"start": 5})
    function = load_function(own("reached"), "reward.functions", None).for_problems([problem], has_turns=True)
    (group,) = play(env, [[call("step"), "x"], ["y"]], [problem], functions=((function, 1.0),))
    assert not env.code.is_game
    assert [episode.reward.parts["reached"] for episode in group] == [6.3, 5.1]


def test_all_episodes_advance_together_with_seeds_of_their_own():
    env = environment("Obedient")
    script = Script(env.tokenizer, [["a", "b", "win"], ["win"], ["c", "win"], ["d", "win"]])
    replies = env.answer(tasks_of(SEEDS[:2], 2), script)
    assert [[len(request.seeds) for request in requests] for requests in script.rounds] == [[2, 2], [1, 1, 1], [1], []]
    assert len({seed for requests in script.rounds for request in requests for seed in request.seeds}) == 8
    assert all(reply.environment.is_closed for reply in replies)


@pytest.mark.parametrize(
    ("move", "words"), [("old", r"Return \(text, reward, terminated, truncated, info\)"), ("nan", "a finite number")]
)
def test_a_step_of_another_shape_is_an_error(move, words):
    with pytest.raises(AblateError, match=words):
        play_one(environment("Obedient"), move)


def test_a_call_that_no_file_could_hold_is_stored_as_text():
    env = environment(template="qwen2_5", tools=["double"])
    tokens = env.tokenizer.encode_solution(call("double", number=float("nan"), other="\ud83d"))
    message = env.format.parse(tokens, env.tokenizer.encode("<|im_start|>assistant\n"))
    assert message["tool_calls"][0]["function"]["arguments"] == {"number": "NaN", "other": "?"}


@pytest.mark.parametrize("name", [None, "smollm2"])
def test_tools_are_refused_where_the_template_has_none(name):
    with pytest.raises(AblateError, match="no chat template that can call tools"):
        TurnFormat(chat_tokenizer(name)).check_tools()


def test_the_splits_share_no_seed():
    ends = []
    for split, draw in [("test", 0), ("validation", 0), ("train", 0), ("train", 1), ("train", -1)]:
        first = seeded.reset_seed(seeded.problems(split, 1, draw)[0])
        ends += [first, first + seeded.MOST_PROBLEMS - 1]
    assert ends == sorted(set(ends))
    assert 0 < ends[0] < ends[-1] < 2**31
