"""The subcommands. Each has a `run` that takes the arguments after its name."""
