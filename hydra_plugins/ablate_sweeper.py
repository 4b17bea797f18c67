"""Hydra's basic sweeper, without the copy of the config that it writes to disk with every secret in it."""

from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser

from ablate.internals.of_hydra import basic_sweeper


class BasicSweeper(basic_sweeper.BasicSweeper):
    """Launches every combination of the swept values."""

    def sweep(self, arguments: list[str]) -> Any:
        assert self.hydra_context
        assert self.launcher
        swept = [*(f"{key}={values}" for key, values in self.params.items()), *arguments]
        overrides = OverridesParser.create(self.hydra_context.config_loader).parse_overrides(swept)
        results, launched = [], 0
        for batch in self.split_arguments(overrides, self.max_batch_size):
            self.validate_batch_is_legal(batch)
            jobs = self.launcher.launch(batch, initial_job_idx=launched)
            for job in jobs:
                _ = job.return_value  # this raises the error of a job that has failed
            results.append(jobs)
            launched += len(batch)
        return results
