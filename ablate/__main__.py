"""The command line: `python -m ablate [-m] [key=value ...]`."""

import os
import sys

import hydra
from hydra.errors import HydraException
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from ablate import paths
from ablate.config.hydra_errors import explain
from ablate.config.loading import load, register
from ablate.errors import report


@hydra.main(config_path=str(paths.CONF), config_name="config", version_base="1.3")
def run_one(composed: DictConfig) -> None:
    """One cell. Several go through the launcher in hydra_plugins/, which checks them all first."""
    from ablate.sweep import Sweep  # kept out of --help and --cfg

    sweep = Sweep([load(composed)])
    sweep.run(0)
    sweep.finish()


def main() -> int:
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then raises its errors, for us to word, instead of printing them
    try:
        register()
        run_one()
    except KeyboardInterrupt:
        print("\nInterrupted. Run the same command to go on: finished cells are kept.", file=sys.stderr)
        return 130
    except (HydraException, OmegaConfBaseException) as error:
        report(explain(error))
        return 1
    except Exception as error:
        report(error)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
