import pytest

from ablate.config.private_hydra import Arguments, private_hydra
from ablate.questions.recipes import read_recipes
from ablate.system.errors import AblateError
from tests.tasks.readers.files import write


def read(given, *overrides):
    with private_hydra(Arguments()) as hydra:
        (recipe,) = read_recipes(hydra, [str(given)], Arguments(overrides=["model=tiny", *overrides]))
    return recipe


def test_a_recipes_extension_may_be_in_capitals(tmp_path):
    recipe = read(write(tmp_path / "r.YAML", "objective: rgra\nprompt.system: 'Réponds dans \\boxed{}'\n"))
    assert recipe.name == "r"
    assert recipe.config.objective.name == "rgra"
    assert recipe.config.prompt.system == "Réponds dans \\boxed{}"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('prompt.system: "Put it in \\boxed{}"', "prompt.system has a control character for the \\b of \\boxed"),
        ('prompt.hints.choice: "Use \\text{A}"', "prompt.hints.choice has a control character for the \\t of \\text"),
        ("{a: " * 2000 + "1" + "}" * 2000, "is nested too deeply"),
        ("prompt.system: Réponds".encode("cp1252"), "is not valid YAML in UTF-8"),
    ],
    ids=["backspace", "tab", "nested", "cp1252"],
)
def test_a_faulty_recipe_is_refused_with_its_cause(tmp_path, content, cause):
    with pytest.raises(AblateError) as caught:
        read(write(tmp_path / "r.yaml", content))
    assert cause in str(caught.value)


@pytest.mark.parametrize(
    ("given", "override", "name"),
    [
        ("reinforce", "objective.aggregation=constant", "reinforce aggregation=constant"),
        ("grpo", "reward.control=flipped", "grpo control=flipped"),
        ("base", "reward.control=flipped", "base"),
        ("rgra.yaml", "seed=0", "rgra.yaml"),
        ("grpo.yaml", "seed=0", "grpo"),
    ],
)
def test_only_the_plain_objective_bears_its_bare_name(tmp_path, monkeypatch, given, override, name):
    monkeypatch.chdir(tmp_path)
    for file in ("rgra.yaml", "grpo.yaml"):
        (tmp_path / file).write_text("objective: grpo\n")
    assert read(given, override).name == name
