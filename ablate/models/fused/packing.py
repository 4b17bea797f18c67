"""The fast way through the model for training: no padding, and a prompt once for all its completions."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ablate.models.fused.attention import causal
from ablate.models.fused.decoder import Decoder
from ablate.models.tokenizer import Tokens


class SharedPrompt:
    """A prompt whose completions take several micro-batches. Each of those leaves its gradient here, for `backward`."""

    def __init__(self, decoder: Decoder, tokens: Tokens, device: torch.device) -> None:
        self.tokens = tokens
        self._cuts: list[tuple[Tensor, Tensor]] = []
        self.layers: list[Tensor] = []  # keys and values

        def attend(_: int, queries: Tensor, seen: Tensor) -> Tensor:
            self.layers.append(self._cut(seen))
            return causal(queries[None], seen[None])

        hidden = decoder(torch.tensor(tokens, device=device), torch.arange(len(tokens), device=device), attend)
        self.hidden = self._cut(hidden)

    def backward(self) -> None:
        if cuts := [(tensor, leaf.grad) for tensor, leaf in self._cuts if leaf.grad is not None]:
            torch.autograd.backward([tensor for tensor, _ in cuts], [gradient for _, gradient in cuts])

    def _cut(self, tensor: Tensor) -> Tensor:
        leaf = tensor.detach().requires_grad_(tensor.requires_grad)
        self._cuts.append((tensor, leaf))
        return leaf


def packed_states(
    decoder: Decoder,
    prompts: Sequence[Tokens],
    completions: Sequence[Tokens],
    device: torch.device,
    shared: SharedPrompt | None = None,
) -> Tensor:
    """The hidden state from which each token of each completion is predicted: [all their tokens, hidden]."""
    width = max(
        len(prompt) + max(len(completion) - 1, 0) for prompt, completion in zip(prompts, completions, strict=True)
    )
    done = len(shared.tokens) if shared else 0  # its tokens count as the first of the pack
    tokens: list[int] = []
    positions: list[int] = []
    homes: list[int] = []  # of each packed token in the rows below, flattened

    def pack(run: Tokens, row: int, position: int) -> list[int]:
        tokens.extend(run)
        positions.extend(range(position, position + len(run)))
        homes.extend(range(home := row * (width - done) + position - done, home + len(run)))
        return list(range(done + len(tokens) - len(run), done + len(tokens)))

    # Attention alone sees a row for each sample, so that it is one causal call. Padding goes on the right.
    rows, predicting, known = [], [], {shared.tokens: list(range(done))} if shared else {}
    for row, (prompt, completion) in enumerate(zip(prompts, completions, strict=True)):
        if prompt not in known:
            known[prompt] = pack(prompt, row, 0)
        own = known[prompt] + pack(completion[:-1], row, len(prompt))  # nothing is predicted from the last token
        rows += own + [done] * (width - len(own))
        predicting += own[len(prompt) - 1 :][: len(completion)]
    ids, places, spread, gathered, wanted = (
        torch.tensor(each, dtype=torch.long, device=device) for each in (tokens, positions, rows, homes, predicting)
    )

    asking = spread.view(-1, width)[:, done:].flatten() - done

    def attend(layer: int, queries: Tensor, seen: Tensor) -> Tensor:
        seen = torch.cat([shared.layers[layer], seen]) if shared else seen
        in_rows = queries.index_select(0, asking), seen.index_select(0, spread)
        return causal(*(each.unflatten(0, (len(prompts), -1)) for each in in_rows)).index_select(0, gathered)

    hidden = ([shared.hidden] if shared else []) + ([decoder(ids, places, attend)] if tokens else [])
    return torch.cat(hidden).index_select(0, wanted)
