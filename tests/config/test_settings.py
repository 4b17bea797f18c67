"""A setting's meaning stands on its field, and all else derives from there."""

import re
from dataclasses import dataclass, field, replace

import pytest

from ablate.analysis.study import Study
from ablate.analysis.tables.setup import setup_sheets
from ablate.cell.planning import make_plan
from ablate.config.checks import check
from ablate.config.keys import SETTINGS, neutral_values
from ablate.config.schema import Config, TrainConfig
from ablate.objectives.parts import WITH_ROLLOUTS
from ablate.setting import POSITIVE, Affects, setting, settings_of
from ablate.system.errors import AblateError
from tests.config import key_table
from tests.support import compose


@dataclass
class TrainWithNewKey(TrainConfig):
    patience: int = setting(
        3, "How long to wait.", affects=Affects.CELL, allowed=POSITIVE, active=WITH_ROLLOUTS, neutral=3
    )


@pytest.fixture
def add_key(monkeypatch):
    """Return a function that gives a config the new field `train.patience`, as if the schema had it."""

    def add(config, **values):
        monkeypatch.setitem(SETTINGS, "train.patience", settings_of(TrainWithNewKey)["patience"])
        return replace(config, train=TrainWithNewKey(**vars(config.train), **values))

    return add


def test_a_field_that_does_not_say_what_it_means_is_refused():
    @dataclass
    class Train(TrainConfig):
        patience: int = 3

    @dataclass
    class Schema(Config):
        train: Train = field(default_factory=Train)

    with pytest.raises(TypeError, match=r"train\.patience does not say what it means"):
        settings_of(Schema)
    with pytest.raises(TypeError, match="affects"):
        setting(3, "How long to wait.")


def test_every_description_is_in_sentences_and_names_only_keys_that_exist():
    for key, own in SETTINGS.items():
        assert re.fullmatch(r"\S+ .+\.", own.description), key
        assert all(own.choices.values()), key
        text = " ".join([own.description, own.active.words if own.active else "", *own.choices.values()])
        named = re.findall(r"`((?:model|objective|data|prompt|reward|train|eval|engine)\.[a-z_.]+)[`=]", text)
        assert set(named) <= set(SETTINGS), key


def test_only_a_key_that_can_define_a_cell_has_a_neutral_value():
    assert {SETTINGS[key].affects for key in neutral_values()} == {Affects.CELL, Affects.CONTENT}


def test_the_page_of_keys_is_current():
    expected = key_table.page(*key_table.default_configs())
    assert key_table.PAGE.read_text(encoding="utf-8") == expected, "Run python -m tests.config.key_table"


def test_a_new_field_is_in_the_identity_only_where_it_acts_and_is_not_neutral(add_key):
    grpo, sft = compose("model=tiny"), compose("model=tiny", "objective=sft")
    grpo_before, sft_before = make_plan(grpo).identity, make_plan(sft).identity
    assert make_plan(add_key(grpo)).identity == grpo_before
    assert make_plan(add_key(grpo, patience=5)).identity == grpo_before | {"train.patience": 5}
    assert make_plan(add_key(sft, patience=5)).identity == sft_before


def test_a_new_field_is_among_the_reports_settings_also_for_a_cell_from_before_it(add_key, tmp_path):
    config = compose("model=tiny")
    config.output_dir = str(tmp_path)
    for plan in (make_plan(config), make_plan(add_key(config, patience=5))):
        names = {"model": {"name": "tiny"}, "objective": {"name": "grpo"}, "seed": 0}
        plan.folder.start(names, {"identity": plan.identity})
    (sheet,) = (sheet for sheet in setup_sheets(Study.of(tmp_path)) if sheet.name == "settings_that_differ")
    assert [[entry.text for entry in row] for row in sheet.rows] == [
        ["train.patience", "3", "grpo train.patience=3"],
        ["train.patience", "5", "grpo train.patience=5"],
    ]


def test_a_new_field_has_its_range_checked(add_key):
    with pytest.raises(AblateError, match=r"train\.patience=0 is not allowed\. Give a number above 0"):
        check(add_key(compose("model=tiny"), patience=0))


def test_a_new_field_is_in_the_table_of_keys(add_key):
    page = key_table.page(*map(add_key, key_table.default_configs()))
    row = "| `train.patience` | `3` | How long to wait. It takes a number above 0. *Only with rollouts.* | cell |"
    assert row in page.partition("## train\n")[2].partition("\n## ")[0]
