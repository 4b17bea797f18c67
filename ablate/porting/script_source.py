"""What the names in a Python script stand for, as far as its source tells. The script is not run."""

import ast
from collections import Counter
from pathlib import Path
from typing import Any

from ablate.porting.original import Computed
from ablate.system.errors import AblateError, first_line

IN_PYTHON = "Call ablate.from_trl(args, peft_config) in the script instead."
_HARMLESS_ATTRIBUTES = ("pad_token", "pad_token_id", "padding_side", "save_pretrained")  # of a tokenizer


class Script:
    """A script's source, with what each of its names stands for."""

    def __init__(self, file: Path) -> None:
        self.file = file
        try:
            self.tree = ast.parse(file.read_bytes())
        except (SyntaxError, ValueError) as error:
            raise AblateError(f"{file} is not valid Python: {first_line(error)}. Correct it.") from error
        self._bindings = Counter(bound_names(self.tree))
        self._assigned = {
            node.targets[0].id: node.value
            for node in ast.walk(self.tree)
            if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name)
        }
        self._changed = changed_in_place(self.tree)

    def resolved(self, node: ast.expr) -> ast.expr:
        """Return what a variable holds, if it is set just once and never changed. Otherwise return the node."""
        seen = set()
        while isinstance(node, ast.Name) and node.id not in seen and self._is_constant(node.id):
            seen.add(node.id)
            node = self._assigned[node.id]
        return node

    def _is_constant(self, name: str) -> bool:
        if name not in self._assigned or self._bindings[name] != 1:
            return False
        return name not in self._changed or isinstance(self._assigned[name], ast.Constant)

    def names_of_calls(self, function: str) -> set[str]:
        """Return the variables that are given what a function returns."""
        calls = {name: node for name, node in self._assigned.items() if isinstance(node, ast.Call)}
        return {name for name, call in calls.items() if called(call) == function}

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
        if not isinstance(call, ast.Call) or called(call) != function:
            raise AblateError(
                f"In {self.file}, {ast.unparse(node):.60} is not a plain {function}(…), or is changed later. "
                + IN_PYTHON
            )
        is_unpacked = any(isinstance(argument, ast.Starred) for argument in call.args)
        if is_unpacked or len(call.args) > len(positional) or any(keyword.arg is None for keyword in call.keywords):
            raise AblateError(f"{self.file} does not name each argument of {function}. {IN_PYTHON}")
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
            on_import.update(bound_names(statement)[: 1 if has_own_scope else None])  # its own name comes first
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


def called(call: ast.Call) -> str:
    return ast.unparse(call.func).rpartition(".")[2]


def bound_names(tree: ast.AST) -> list[str]:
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


def changed_in_place(tree: ast.AST) -> set[str]:
    """Return the names of the objects that the code assigns into, or uses in a call that is made for its effect."""
    changed = []
    for node in ast.walk(tree):
        match node:
            case ast.Expr(value=ast.Call(func=ast.Attribute(value=owner, attr=method))):
                changed += [] if method in _HARMLESS_ATTRIBUTES else [owner]
            case ast.Expr(value=ast.Call(func=ast.Name(id=function), args=arguments)) if function != "print":
                changed += arguments
    return {root(node) for node in (*changed, *assignment_targets(tree))}


def assignment_targets(tree: ast.AST) -> list[ast.expr]:
    """Return the attributes and items that the code assigns to."""
    parts = [node for node in ast.walk(tree) if isinstance(node, ast.Attribute | ast.Subscript)]
    targets = [node for node in parts if isinstance(node.ctx, ast.Store)]
    return [node for node in targets if getattr(node, "attr", None) not in _HARMLESS_ATTRIBUTES]


def read_names(tree: ast.AST) -> list[str]:
    """Return each name once for every time that it is read."""
    return [node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)]


def root(node: ast.expr) -> str:
    return ast.unparse(node).partition(".")[0].partition("[")[0]
