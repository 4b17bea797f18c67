"""`format_1/` is an output folder as this format's first release wrote it. Never regenerate or edit it.

Its command is COMMAND. The rgra cell was killed in step 4, with the checkpoint of step 2 and the logs of step 3.
"""

import json
import shutil
from pathlib import Path

from safetensors.torch import load_file

from ablate.system.files import read_jsonl

COMMAND = (
    *("-m", "model=tiny", "objective=base,sft,rgra", "model.lora.rank=1", "model.lora.targets=[v_proj]"),
    *("train.steps=4", "train.prompts_per_step=2", "train.checkpoint_every=2", "train.logged_samples=1"),
    *("eval=toy_greedy", "eval.limit=2"),
)


def test_it_opens_and_resumes(ablate, command, tmp_path):
    base, rgra, sft = sorted(shutil.copytree(Path(__file__).with_name("format_1"), tmp_path / "outputs").iterdir())
    states = [(cell["state"], cell["step"]) for cell in json.loads(command("status", "--json").out)]
    assert states == [("done", 0), ("interrupted", 3), ("done", 4)]
    steps, stored = read_jsonl(rgra / "metrics.jsonl"), load_file(rgra / "checkpoints" / "step-2.safetensors")

    outcome = ablate(*COMMAND)
    assert (outcome.code, outcome.cells) == (0, [base, rgra, sft])
    assert (outcome.out.count("finished already"), "resuming after step 2" in outcome.out) == (2, True)
    assert read_jsonl(rgra / "metrics.jsonl")[:2] == steps[:2]
    for name, tensor in load_file(rgra / "checkpoints" / "step-4.safetensors").items():
        assert tensor == 4 if name.endswith("/step") else tensor.shape == stored[name].shape

    assert "0 of 6 verdicts changed" in command("regrade").out
    later = ablate(*COMMAND, "eval.limit=3")
    assert (later.code, "  train" in later.out) == (0, False)
    assert "resuming after step 4" in ablate(*COMMAND, "objective=sft", "train.steps=5").out
