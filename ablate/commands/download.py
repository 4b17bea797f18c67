"""`python -m ablate download [overrides]`: fill the caches, for compute nodes without internet."""

from argparse import ArgumentParser
from collections.abc import Sequence

from huggingface_hub import constants

from ablate.config.private_hydra import Arguments
from ablate.models.loading import load_tokenizer, local_folder
from ablate.models.source import check_access
from ablate.sweep.compose import compose_sweep
from ablate.sweep.pipeline import Sweep
from ablate.system.paths import cache_dir
from ablate.system.progress import say


def run(arguments: Sequence[str]) -> None:
    parser = ArgumentParser("python -m ablate download", description="Fetch the models and the data of a sweep.")
    jobs = compose_sweep(Arguments.add_to(parser).parse_intermixed_args(arguments, Arguments()))
    plans = Sweep(jobs).plans  # planning fetches the training sets, the benchmarks and their examples
    models = {plan.model: plan.config.model.name for plan in plans}
    models = {teacher: "teacher" for plan in plans for teacher in plan.teachers} | models
    for model in models:  # a missing token shows before the first gigabyte
        load_tokenizer(model)
        check_access(model)
    for model, name in models.items():
        say(f"{name}: {local_folder(model, weights=True)}")
    stages = [stage for plan in plans if plan.trains for stage in plan.stages]
    data = [stage.config.data.path or stage.config.data.name for stage in stages]
    data += [test.benchmark for plan in plans for test in (*plan.evaluations, *plan.step_evaluations)]
    say(f"Data: {', '.join(dict.fromkeys(data)) or 'none'}")
    say(f"All is here. Nodes that see {constants.HF_HUB_CACHE} and {cache_dir()} can run with HF_HUB_OFFLINE=1.")
