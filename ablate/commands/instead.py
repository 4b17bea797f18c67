"""The commands that take a sweep's cells and do something else than run them."""

from collections.abc import Sequence

from ablate.commands.check import check
from ablate.commands.download import download
from ablate.commands.explain import explain
from ablate.config.schema import Config


def instead_of_running(command: str, configs: Sequence[Config], this_machine: bool = True) -> None:
    if command == "download":
        download(configs)
    elif command == "explain":
        explain(configs)
    else:
        check(configs, this_machine, measure=command == "measure")
