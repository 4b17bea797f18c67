"""The samples of a step: generating them, rewarding them and estimating their advantages."""
