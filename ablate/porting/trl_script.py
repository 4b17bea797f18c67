"""Read the settings of a TRL script from its source. The script is not run."""

import ast
from pathlib import Path
from typing import Any

from ablate.config.foreign.trl import PEFT_DEFAULTS
from ablate.porting.original import Computed
from ablate.porting.script_source import (
    IN_PYTHON,
    Script,
    assignment_targets,
    bound_names,
    called,
    changed_in_place,
    read_names,
    root,
)
from ablate.system.errors import AblateError

_TRL_MODULES = ("trl", "trl.trainer", "trl.trainer.grpo_trainer")
_TRAINER_PARAMETERS = ("model", "reward_funcs", "args", "train_dataset", "eval_dataset", "processing_class")


def read_trl_script(file: Path) -> dict[str, Any]:
    """Return what the script passes to its `GRPOTrainer`, under the names of TRL's command."""
    script = Script(file)
    calls = [node for node in ast.walk(script.tree) if isinstance(node, ast.Call) and called(node) == "GRPOTrainer"]
    if len(calls) != 1:
        raise AblateError(f"{file} calls GRPOTrainer {len(calls)} times, and not once. {IN_PYTHON}")
    _check_is_trls_own(script)
    given = script.arguments(calls[0], "GRPOTrainer", _TRAINER_PARAMETERS)
    given = {name: node for name, node in given.items() if script.value(node) is not None}
    values = script.values(given.pop("args"), "GRPOConfig", ("output_dir",)) if "args" in given else {}
    if "peft_config" in given:
        values |= PEFT_DEFAULTS | script.values(given.pop("peft_config"), "LoraConfig")
    if "model" in given and (model := _model(script, given["model"])):
        values |= model
        del given["model"]
    if "processing_class" in given and _is_models_tokenizer(script, given["processing_class"], values):
        del given["processing_class"]
    given |= _changes_to_trainer(script)
    references = _references(script, given)
    if any(str(file) in str(reference) for reference in references.values()) and _runs_on_import(script, calls[0]):
        raise AblateError(
            f"{file} would start TRL whenever ablate loads its rewards or problems. Put the trainer under "
            '`if __name__ == "__main__":`.'
        )
    others = {name: Computed(ast.unparse(node)) for name, node in given.items() if name not in references}
    if changed := _changed_after_import(script, calls[0], references):
        others["script_variables"] = Computed(", ".join(changed))
    return values | references | others


def _model(script: Script, node: ast.expr) -> dict[str, Any]:
    """Return the settings of a model that is named, or loaded only to be handed to the trainer. Else return none."""
    if isinstance(script.value(node), str):
        return {"model_name_or_path": script.value(node)}
    is_used_elsewhere = isinstance(node, ast.Name) and read_names(script.tree).count(node.id) > 1
    options = _loading_options(script, node, "AutoModelForCausalLM")
    if is_used_elsewhere or not options:
        return {}
    path = options.pop("path")
    options["dtype"] = options.pop("torch_dtype", options.get("dtype", "auto"))  # TRL's own default is fp32
    return {"model_name_or_path": path, "model_init_kwargs": options}


def _is_models_tokenizer(script: Script, node: ast.expr, values: dict[str, Any]) -> bool:
    options = _loading_options(script, node, "AutoTokenizer")
    options.pop("padding_side", None)
    return options == {"path": values.get("model_name_or_path")}


def _loading_options(script: Script, node: ast.expr, loader: str) -> dict[str, Any]:
    """Return the arguments of a plain `loader.from_pretrained(path, …)`, or none if the node is anything else."""
    match script.resolved(node):
        case ast.Call(func=function, args=[path], keywords=keywords) as call:
            is_loader = ast.unparse(function).removeprefix("transformers.") == f"{loader}.from_pretrained"
            if is_loader and isinstance(script.value(path), str) and all(keyword.arg for keyword in keywords):
                return script.values(call, "from_pretrained", ("path",))
    return {}


def _changes_to_trainer(script: Script) -> dict[str, ast.expr]:
    """Return what the script does to its trainer besides making it, by the table's name for each."""
    changes: dict[str, ast.expr] = {}
    trainers = {"GRPOTrainer", *script.names_of_calls("GRPOTrainer")}
    for target in assignment_targets(script.tree):
        if root(target) in trainers:
            changes["trainer"] = target
    for call in (node for node in ast.walk(script.tree) if isinstance(node, ast.Call)):
        if called(call) == "add_callback":
            changes["callbacks"] = call
        elif called(call) == "train":
            checkpoints = call.args + [word.value for word in call.keywords if word.arg == "resume_from_checkpoint"]
            if checkpoints and script.value(checkpoints[0]):
                changes["resume_from_checkpoint"] = checkpoints[0]
    return changes


def _changed_after_import(script: Script, call: ast.Call, references: dict[str, Any]) -> list[str]:
    """Return the top-level variables that the data and rewards may rest on, and that only running the script sets."""
    imported = script.imported_statements
    mains = [node for node in imported if isinstance(node, ast.FunctionDef) and call in ast.walk(node)]
    defined, read, changed = set(), set(), set()
    for statement in script.tree.body:
        if statement not in imported:
            changed |= changed_in_place(statement) | set(bound_names(statement))
        elif statement in mains:
            changed |= changed_in_place(statement)
            changed |= {name for node in ast.walk(statement) if isinstance(node, ast.Global) for name in node.names}
        elif isinstance(statement, ast.Assign | ast.AnnAssign):
            defined |= set(bound_names(statement))
        else:
            read |= set(read_names(statement))
    read |= {str(reference).rpartition(":")[2] for reference in references.values()}
    return sorted((defined & read & changed) - script.names_of_calls("getLogger"))


def _references(script: Script, given: dict[str, ast.expr]) -> dict[str, Any]:
    """Return the script's own data and code. Data or rewards that cannot be loaded are None, for the user to give."""
    found: dict[str, Any] = {}
    for name, node in given.items():
        if name in ("train_dataset", "eval_dataset"):
            found[name] = script.reference(node)
        elif name == "reward_funcs":
            found[name] = script.references(node)
        elif name == "tools":
            found[name] = script.references(node) or Computed(ast.unparse(node))
        elif name == "environment_factory":
            found[name] = script.reference(node) or Computed(ast.unparse(node))
            found["environment_has_get_reward"] = _has_get_reward(script, ast.unparse(node))
    return found


def _has_get_reward(script: Script, factory: str) -> bool | Computed:
    for node in script.imported_statements:
        if isinstance(node, ast.ClassDef) and node.name == factory:
            has_its_own = "get_reward" in bound_names(node)
            if has_its_own or not node.bases:
                return has_its_own
    return Computed(f'hasattr({factory}(), "get_reward")')


def _check_is_trls_own(script: Script) -> None:
    """Raise if the script's GRPOTrainer is a class of its own, or one of TRL's experimental ones."""
    for node in ast.walk(script.tree):
        is_defined = isinstance(node, ast.ClassDef) and node.name == "GRPOTrainer"
        is_imported = isinstance(node, ast.ImportFrom) and "GRPOTrainer" in bound_names(node)
        if is_defined or (is_imported and getattr(node, "module", None) not in _TRL_MODULES):
            raise AblateError(f"The GRPOTrainer of {script.file} is not TRL's usual one, so its loss is not known.")


def _runs_on_import(script: Script, call: ast.Call) -> bool:
    """Return whether importing the script reaches a call, directly or through the function that holds it."""
    statements = script.imported_statements
    functions = [node for node in statements if isinstance(node, ast.FunctionDef)]
    holders = {function.name for function in functions if call in ast.walk(function)}
    executed = [node for statement in statements if statement not in functions for node in ast.walk(statement)]
    return any(node is call or (isinstance(node, ast.Call) and called(node) in holders) for node in executed)
