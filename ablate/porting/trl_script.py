"""Read the settings of a TRL script from its source. The script is not run."""

import ast
from collections import Counter
from pathlib import Path
from typing import Any

from ablate.config.foreign.trl import PEFT_DEFAULTS
from ablate.porting.original import Computed
from ablate.system.errors import AblateError, first_line

_IN_PYTHON = "Call ablate.from_trl(args, peft_config) in the script instead."
_TRL_MODULES = ("trl", "trl.trainer", "trl.trainer.grpo_trainer")
_TRAINER_PARAMETERS = ("model", "reward_funcs", "args", "train_dataset", "eval_dataset", "processing_class")


class _Script:
    """A script's source, with what each of its names stands for."""

    def __init__(self, file: Path) -> None:
        self.file = file
        try:
            self.tree = ast.parse(file.read_bytes())
        except (SyntaxError, ValueError) as error:
            raise AblateError(f"{file} is not valid Python: {first_line(error)}. Correct it.") from error
        self._bindings = Counter(_bound_names(self.tree))
        self._assigned = {
            node.targets[0].id: node.value
            for node in ast.walk(self.tree)
            if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name)
        }
        self._changed = {_root(target) for target in _changed_in_place(self.tree)}

    def resolved(self, node: ast.expr) -> ast.expr:
        """Return what a variable holds, if it is set just once and never changed. Otherwise return the node."""
        seen = set()
        while isinstance(node, ast.Name) and node.id not in seen and self._is_constant(node.id):
            seen.add(node.id)
            node = self._assigned[node.id]
        return node

    def _is_constant(self, name: str) -> bool:
        return name in self._assigned and self._bindings[name] == 1 and name not in self._changed

    def value(self, node: ast.expr) -> Any:
        match self.resolved(node):
            case ast.Attribute(value=ast.Name(id="torch"), attr=dtype):
                return dtype
            case ast.Dict(keys=keys, values=values) if all(isinstance(key, ast.Constant) for key in keys):
                return {str(self.value(key)): self.value(item) for key, item in zip(keys, values, strict=True) if key}
            case resolved:
                try:
                    literal = ast.literal_eval(resolved)
                except (ValueError, TypeError):
                    return Computed(ast.unparse(node))
                return list(literal) if isinstance(literal, tuple | set) else literal

    def arguments(self, node: ast.expr, function: str, positional: tuple[str, ...]) -> dict[str, ast.expr]:
        """Return a call's arguments by their names. Raise unless it is a call of `function` that shows them all."""
        call = self.resolved(node)
        if not isinstance(call, ast.Call) or _called(call) != function:
            raise AblateError(
                f"In {self.file}, {ast.unparse(node):.60} is not a plain {function}(…), or is changed later. "
                + _IN_PYTHON
            )
        is_unpacked = any(isinstance(argument, ast.Starred) for argument in call.args)
        if is_unpacked or len(call.args) > len(positional) or any(keyword.arg is None for keyword in call.keywords):
            raise AblateError(f"{self.file} does not name each argument of {function}. {_IN_PYTHON}")
        return dict(zip(positional, call.args, strict=False)) | {str(word.arg): word.value for word in call.keywords}

    def values(self, node: ast.expr, function: str, positional: tuple[str, ...] = ()) -> dict[str, Any]:
        return {name: self.value(argument) for name, argument in self.arguments(node, function, positional).items()}

    def reference(self, node: ast.expr) -> str | None:
        """Return how ablate can load what a name holds, if importing the script or another module gives just that."""
        if not isinstance(node, ast.Name):
            return None
        for statement in ast.walk(self.tree):
            if isinstance(statement, ast.ImportFrom) and statement.module == "trl.rewards":
                for alias in statement.names:
                    if (alias.asname or alias.name) == node.id and self._bindings[node.id] == 1:
                        return f"trl.rewards:{alias.name}"
        on_import: Counter[str] = Counter()
        for statement in self.imported_statements:
            has_own_scope = isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)
            on_import.update(_bound_names(statement)[: 1 if has_own_scope else None])  # its own name comes first
        return f"{self.file}:{node.id}" if 0 < on_import[node.id] == self._bindings[node.id] else None

    def references(self, node: ast.expr) -> list[str | None] | None:
        """Return the reference of each name in a list, or of one name. None if any of them has none."""
        listed = self.resolved(node)
        found = [self.reference(item) for item in (listed.elts if isinstance(listed, ast.List) else [node])]
        return found if found and all(found) else None

    @property
    def imported_statements(self) -> list[ast.stmt]:
        """The statements at the top level, without `if __name__ == "__main__"`."""
        return [
            node for node in self.tree.body if not (isinstance(node, ast.If) and "__name__" in ast.unparse(node.test))
        ]


def read_trl_script(file: Path) -> dict[str, Any]:
    """Return what the script passes to its `GRPOTrainer`, under the names of TRL's command."""
    script = _Script(file)
    calls = [node for node in ast.walk(script.tree) if isinstance(node, ast.Call) and _called(node) == "GRPOTrainer"]
    if len(calls) != 1:
        raise AblateError(f"{file} calls GRPOTrainer {len(calls)} times, and not once. {_IN_PYTHON}")
    _check_is_trls_own(script)
    given = script.arguments(calls[0], "GRPOTrainer", _TRAINER_PARAMETERS)
    given = {name: node for name, node in given.items() if script.value(node) is not None}
    values = script.values(given.pop("args"), "GRPOConfig", ("output_dir",)) if "args" in given else {}
    if "peft_config" in given:
        values |= PEFT_DEFAULTS | script.values(given.pop("peft_config"), "LoraConfig")
    if "model" in given and isinstance(script.value(given["model"]), str):
        values["model_name_or_path"] = script.value(given.pop("model"))
    for node in ast.walk(script.tree):
        if isinstance(node, ast.Call) and _called(node) == "add_callback":
            given["callbacks"] = node
    references = _references(script, given)
    if any(str(file) in str(reference) for reference in references.values()) and _runs_on_import(script, calls[0]):
        raise AblateError(
            f"{file} would start TRL whenever ablate loads its rewards or problems. Put the trainer under "
            '`if __name__ == "__main__":`.'
        )
    others = {name: Computed(ast.unparse(node)) for name, node in given.items() if name not in references}
    return values | references | others


def _references(script: _Script, given: dict[str, ast.expr]) -> dict[str, Any]:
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


def _has_get_reward(script: _Script, factory: str) -> bool | Computed:
    for node in script.imported_statements:
        if isinstance(node, ast.ClassDef) and node.name == factory:
            has_its_own = "get_reward" in _bound_names(node)
            if has_its_own or not node.bases:
                return has_its_own
    return Computed(f'hasattr({factory}(), "get_reward")')


def _check_is_trls_own(script: _Script) -> None:
    """Raise if the script's GRPOTrainer is a class of its own, or one of TRL's experimental ones."""
    for node in ast.walk(script.tree):
        is_defined = isinstance(node, ast.ClassDef) and node.name == "GRPOTrainer"
        is_imported = isinstance(node, ast.ImportFrom) and "GRPOTrainer" in _bound_names(node)
        if is_defined or (is_imported and getattr(node, "module", None) not in _TRL_MODULES):
            raise AblateError(f"The GRPOTrainer of {script.file} is not TRL's usual one, so its loss is not known.")


def _runs_on_import(script: _Script, call: ast.Call) -> bool:
    """Return whether importing the script reaches a call, directly or through the function that holds it."""
    statements = script.imported_statements
    functions = [node for node in statements if isinstance(node, ast.FunctionDef)]
    holders = {function.name for function in functions if call in ast.walk(function)}
    executed = [node for statement in statements if statement not in functions for node in ast.walk(statement)]
    return any(node is call or (isinstance(node, ast.Call) and _called(node) in holders) for node in executed)


def _called(call: ast.Call) -> str:
    return ast.unparse(call.func).rpartition(".")[2]


def _bound_names(tree: ast.AST) -> list[str]:
    """Return each name once for every time that it is given a value, in any scope."""
    names = []
    for node in ast.walk(tree):
        match node:
            case ast.Name(id=name, ctx=ast.Store()) | ast.arg(arg=name):
                names.append(name)
            case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) | ast.ClassDef(name=name):
                names.append(name)
            case ast.alias(name=name, asname=other):
                names.append(other or name)
    return names


def _changed_in_place(tree: ast.AST) -> list[ast.expr]:
    """Return the objects that the script assigns into, or calls a method of."""
    changed = []
    for node in ast.walk(tree):
        match node:
            case (
                ast.Attribute(value=owner, ctx=ast.Store())
                | ast.Subscript(value=owner, ctx=ast.Store())
                | ast.Expr(value=ast.Call(func=ast.Attribute(value=owner)))
                | ast.Call(func=ast.Name(id="setattr"), args=[owner, *_])
            ):
                changed.append(owner)
    return changed


def _root(node: ast.expr) -> str:
    return ast.unparse(node).partition(".")[0].partition("[")[0]
