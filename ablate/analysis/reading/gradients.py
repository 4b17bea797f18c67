"""Which cells make the same updates, although their settings differ."""

from collections.abc import Mapping
from typing import Any

from ablate.config.keys import SETTINGS
from ablate.config.timeline import Timeline
from ablate.setting import UNSET
from ablate.store.training_names import is_plain
from ablate.system.files import json_sha256

ON_POLICY = {key: setting.on_policy_at for key, setting in SETTINGS.items() if setting.on_policy_at is not UNSET}
_RATIO_KEYS = {key for key, setting in SETTINGS.items() if setting.shapes_ratio}


def gradient_hash(identity: Mapping[str, Any]) -> str:
    """Return a hash that is equal for cells with the same updates. On policy, the ratio is 1 and is never clipped."""
    if is_plain(identity):
        return json_sha256(_acting(identity))
    stages = []
    for stage in Timeline.of(identity).stages:
        lengths = {key: span.steps for key, span in stage.spans.items()}
        stages.append(_acting({**stage.identity, **lengths, "restart": stage.restart}))
    return json_sha256(Timeline.of_stages(stages).identity())  # in which a stage that now changes nothing is gone


def is_on_policy(settings: Mapping[str, Any]) -> bool:
    """Return whether a stage makes exactly one update per rollout, at the weights that sampled it."""
    return all(
        settings.get(key, value) == value and f"anneal.{key}.to" not in settings for key, value in ON_POLICY.items()
    )


def _acting(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings of one stage that can change its gradient."""
    inactive = _RATIO_KEYS if is_on_policy(settings) else ()
    return {key: value for key, value in settings.items() if _setting_of(key) not in inactive}


def _setting_of(key: str) -> str:
    """Return the setting that a key anneals, or else the key itself."""
    return key.removeprefix("anneal.").rpartition(".")[0] if key.startswith("anneal.") else key
