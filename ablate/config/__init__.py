"""The typed schema, its checks, and the way from Hydra's output to a `Config`."""
