"""The libraries' private names that ablate uses are all in ablate/internals/, and still mean what they did.

`make test-ray` has Ray's, and tests/tracking/test_online.py takes W&B's against its stand-in.
"""

import ast
import re
import tomllib
from copy import deepcopy
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
import wandb_workspaces.workspaces as workspaces
from hydra.core.config_store import ConfigStore
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import GrammarParseError
from transformers import PreTrainedModel

from ablate.internals import of_hydra, of_torch, of_transformers, of_wandb
from ablate.system.distributed import World
from tests.support import composing, open_model

ROOT = Path(__file__).parents[1]


def test_no_other_module_imports_a_private_name():
    """ruff's rule SLF does the same for attributes."""
    found = []
    for file in (*ROOT.glob("ablate/**/*.py"), *ROOT.glob("hydra_plugins/*.py")):
        for node in ast.walk(ast.parse(file.read_bytes())) if file.parent.name != "internals" else ():
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = [f"{getattr(node, 'module', '')}.{alias.name}" for alias in node.names]
                found += [f"{file.name}: {name}" for name in names if re.search(r"\._[a-z]|wandb\.sdk", name)]
    assert found == []


@pytest.mark.parametrize(
    "name", ["hydra-core", "omegaconf", "ray", "torch", "transformers", "wandb", "wandb-workspaces"]
)
def test_the_library_is_bounded_by_a_minor_version(name):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    requirements = [*project["dependencies"], *project["optional-dependencies"]["ray"]]
    assert any(re.fullmatch(rf"{name}>=[\d.]+,<\d+\.\d+", requirement) for requirement in requirements)


def test_a_model_is_saved_on_a_rank_above_0_and_a_rename_is_an_error(random_models, tmp_path):
    model = open_model(random_models["llama"])
    with patch.object(PreTrainedModel, "should_save_on_this_rank", return_value=False):
        model.save_pretrained(tmp_path / "plain")
        of_transformers.save_on_any_rank(model, tmp_path / "ours")
    assert not (tmp_path / "plain" / "model.safetensors").exists()
    assert (tmp_path / "ours" / "model.safetensors").exists()
    with pytest.raises(AttributeError, match="should_save_on_this_rank"):
        of_transformers.save_on_any_rank(torch.nn.Linear(1, 1), tmp_path)
    assert of_transformers.whole_layers(model) == list(model.model.layers)
    of_transformers.prepare_loading()


def test_the_names_of_torch():
    tensors = [torch.full((2,), 6.0)]
    of_torch.divide_in_place(tensors, 3)
    assert tensors[0].tolist() == [2, 2]
    assert all(callable(collective) and collective.allocate for collective in of_torch.fsdp_collectives())
    assert __import__(of_torch.COMPILER_MODULE)
    with World().joined(torch.distributed.HashStore()):
        group = torch.distributed.new_group(backend="gloo")
        of_torch.abort_process_group(group)
        with pytest.raises(KeyError):  # torch has forgotten it
            torch.distributed.get_process_group_ranks(group)


def test_hydras_singletons_and_resolvers_are_the_blocks_own():
    outside = ConfigStore.instance()
    with of_hydra.own_singletons():
        assert ConfigStore.instance() is not outside
        OmegaConf.register_new_resolver("only_inside", str)
    assert ConfigStore.instance() is outside
    assert not OmegaConf.has_resolver("only_inside")


def state_of(node):
    """Return all that a node of a config holds, and check that its children know it as their parent."""
    fields = {name: value for name, value in vars(node).items() if name not in ("_parent", "_flags_cache")}
    content = fields.get("_content")
    if isinstance(content, dict | list):
        children = dict(enumerate(content)) if isinstance(content, list) else content
        assert all(child._get_parent() is node for child in children.values())
        fields["_content"] = {key: state_of(child) for key, child in children.items()}
    return type(node), fields


def test_the_fast_copy_of_a_config_equals_omegaconfs_and_shares_nothing():
    with composing("hydra/launcher=slurm") as composed:
        copied = deepcopy(composed)
    expected = state_of(deepcopy(composed))
    assert DictConfig.__deepcopy__.__module__ == "omegaconf.dictconfig"
    assert state_of(copied) == expected

    copied.eval.benchmarks.append("toy")
    copied.train.group_size = 3
    OmegaConf.set_readonly(copied.train, True)
    OmegaConf.get_cache(copied)["now"]["%Y"] = "2000"
    assert state_of(deepcopy(composed)) == expected
    assert OmegaConf.is_readonly(composed.train) is None
    assert "%Y" not in OmegaConf.get_cache(composed)["now"]


def test_a_cached_interpolation_follows_its_config_and_a_broken_one_is_refused():
    with of_hydra.fast_omegaconf():
        for value in (1, 2):
            config = OmegaConf.create({"a": value, "b": "${oc.select:missing,${a}}", "c": "x${a}"})
            assert OmegaConf.to_container(config, resolve=True) == {"a": value, "b": value, "c": f"x{value}"}
            with pytest.raises(GrammarParseError):
                config.c = "${a"


def test_the_names_of_wandb():
    from wandb.apis.public.runs import RunNotFoundError

    assert not of_wandb.has_stored_key("http://127.0.0.1:1")
    assert of_wandb.is_missing_run(RunNotFoundError("gone"))
    view = workspaces.Workspace(entity="me", project="ablate")
    with patch("wandb_workspaces.workspaces._api.get_view_dict", return_value={"id": "7"}):
        of_wandb.replace_saved_view(view, "key")
    saved = view._to_model()
    assert saved.name == "nw-key-v"
    assert saved.id == "7"
