"""Write a port's recipes as YAML, with what a reader must know about them."""

import textwrap
from pathlib import Path

import yaml
from omegaconf import MISSING

from ablate.porting.original import Settings
from ablate.porting.port import Port
from ablate.system.errors import AblateError


def recipe_text(port: Port) -> str:
    original = port.original
    library = original.library
    comments = [f"What {library.trainer} of {library.name} {library.release} trains, but for its random draws."]
    comments += [f"Dropped: {original.shown(name)}." for name in original.refusals]
    comments += original.notes
    if original.ignored and not original.is_complete:
        comments.append(f"Left out, since they leave the updates alone: {', '.join(original.ignored)}.")
    return _text(comments, port.recipe)


def baseline_text(port: Port) -> str:
    comment = (
        f"GRPO at the defaults of {port.original.library.name}, with the imported recipe's model, data, rewards, "
        "samples, optimiser and learning rate."
    )
    return _text([comment], port.baseline)


def write_recipes(port: Port, out: Path) -> Path:
    """Write the recipe to `out` and the baseline beside it, and return the baseline's path. No file is replaced."""
    if out.suffix.lower() not in (".yaml", ".yml"):
        raise AblateError(f"{out} would not be read as a recipe. Give a name that ends in .yaml.")
    baseline = out.with_stem(f"{out.stem}_baseline")
    texts = {out: recipe_text(port), baseline: baseline_text(port)}
    for file, text in texts.items():
        if file.exists() and file.read_bytes() != text.encode():
            raise AblateError(f"{file} exists, and holds something else. Remove it, or choose another name.")
    for file, text in texts.items():
        file.write_bytes(text.encode())
    return baseline


def _text(comments: list[str], settings: Settings) -> str:
    if MISSING in settings.values():
        comments = [*comments, "The original does not name what is ???. Fill it in, or give it in each command."]
    lines = [line for comment in comments for line in textwrap.wrap(comment, 118, break_on_hyphens=False)]
    header = "".join(f"# {''.join(filter(str.isprintable, line))}\n" for line in lines)
    return header + yaml.dump(settings, Dumper=_RecipeDumper, sort_keys=False, allow_unicode=True, width=120)


class _RecipeDumper(yaml.SafeDumper):
    """Writes one setting on each line, with its list in brackets."""

    def represent_sequence(self, tag: str, sequence: object, flow_style: bool | None = None) -> yaml.SequenceNode:
        return super().represent_sequence(tag, sequence, flow_style=True)  # type: ignore[arg-type]

    def ignore_aliases(self, data: object) -> bool:
        return True
