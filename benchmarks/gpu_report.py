"""The one file in which `make test-gpu` and `make bench ARGS=architectures` leave what they found."""

import json
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from ablate.engines.choice import vllm_version
from ablate.system.files import write_json

FILE = Path(__file__).parents[1] / "outputs" / "gpu-report.json"


def record(section: str, name: str, facts: dict[str, Any]) -> None:
    """Add or replace one entry. Entries from another device or other versions are dropped."""
    machine = {"device": torch.cuda.get_device_name() if torch.cuda.is_available() else "cpu", "vllm": vllm_version()}
    machine |= {package: version(package) for package in ("torch", "transformers", "trl")}
    report = json.loads(FILE.read_bytes()) if FILE.is_file() else {}
    if report.get("machine") != machine:
        report = {"machine": machine}
    report.setdefault(section, {})[name] = facts
    write_json(FILE, report)
