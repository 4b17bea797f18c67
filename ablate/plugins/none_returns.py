"""Tell from a reward function's source whether None can be among its values. The function is not run."""

import ast
from collections.abc import Iterator, Sequence

_NONE = ast.Constant(None)
_PASS_THEIR_ITEMS_ON = ("list", "tuple", "map", "gather")


def may_return_none(name: str, sources: Sequence[bytes]) -> bool:
    """Follow a function's values back through variables and calls. One that the files do not define may be anything."""
    nodes = [node for source in sources for node in ast.walk(ast.parse(source))]
    functions = {node.name: node for node in nodes if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)}
    if name not in functions:
        return True
    pending: list[tuple[ast.AST, ast.AST]] = [(functions[name], functions[name])]  # each with its function
    seen = set()
    while pending:
        node, function = pending.pop()
        if isinstance(node, ast.Constant) and node.value is None:
            return True
        if node not in seen:
            seen.add(node)
            pending += [(origin, function) for origin in _origins(node, function)]
            if called := functions.get(_name_of(node)):
                pending.append((called, called))
    return False


def _origins(node: ast.AST, function: ast.AST) -> Sequence[ast.AST]:
    """Return the expressions whose value may be this one's, or one of its items."""
    match node:
        case ast.FunctionDef() | ast.AsyncFunctionDef():
            exits = [inner for inner in ast.walk(node) if isinstance(inner, ast.Return | ast.Yield)]
            is_generator = any(isinstance(inner, ast.Yield) for inner in exits)
            implicit = [] if is_generator or _always_leaves(node.body) else [_NONE]
            return [*(inner.value or _NONE for inner in exits), *implicit]
        case ast.Name(id=variable):
            return list(_stored_in(variable, function))
        case ast.IfExp(body=first, orelse=second):
            return [first, second]
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return items
        case ast.ListComp(elt=inner) | ast.GeneratorExp(elt=inner) | ast.Await(value=inner) | ast.Starred(value=inner):
            return [inner]
        case ast.BoolOp(op=ast.Or(), values=[*_, last]) | ast.BinOp(left=ast.List() as last):
            return [last]
        case ast.Call(func=ast.Attribute(attr="get"), args=[_]):
            return [_NONE]
        case ast.Call(func=called, args=arguments):
            return [called, *(arguments if _name_of(called) in _PASS_THEIR_ITEMS_ON else ())]
    return []


def _always_leaves(block: Sequence[ast.stmt]) -> bool:
    """Return whether each way through a block ends in `return` or `raise`."""
    match block:
        case [*_, ast.If(body=first, orelse=second)]:
            return _always_leaves(first) and _always_leaves(second)
        case [*_, ast.Try(body=body, orelse=orelse, handlers=handlers)]:
            return _always_leaves(orelse or body) and all(_always_leaves(handler.body) for handler in handlers)
        case [*_, ast.With(body=body) | ast.AsyncWith(body=body)]:
            return _always_leaves(body)
    return bool(block) and isinstance(block[-1], ast.Return | ast.Raise)


def _stored_in(variable: str, function: ast.AST) -> Iterator[ast.AST]:
    for node in ast.walk(function):
        match node:
            case (
                ast.Assign(targets=[ast.Name(id=name) | ast.Subscript(value=ast.Name(id=name))], value=value)
                | ast.AnnAssign(target=ast.Name(id=name), value=ast.expr() as value)
                | ast.AugAssign(target=ast.Name(id=name), value=value)
                | ast.Call(func=ast.Attribute(value=ast.Name(id=name), attr="append" | "extend"), args=[value])
            ) if name == variable:
                yield value


def _name_of(node: ast.AST) -> str:
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else ""
