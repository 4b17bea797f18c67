"""A reward that differs within every group, so that both sides have a gradient whatever the model can solve."""


def alternating(completions: list[str], **_: object) -> list[float]:
    return [float(index % 2) for index in range(len(completions))]
