"""GPT-2 in plain torch, with its tied embedding and its initialisation."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

HEADS = 12
DEVIATION = 0.02  # Of the initial weights.


def _linear(inputs: int, outputs: int, deviation: float = DEVIATION) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.normal_(layer.weight, std=deviation)
    nn.init.zeros_(layer.bias)
    return layer


class Block(nn.Module):
    def __init__(self, width: int, layers: int) -> None:
        super().__init__()
        residual = DEVIATION / math.sqrt(2 * layers)
        self.attend = nn.Sequential(nn.LayerNorm(width), _linear(width, 3 * width))
        self.project = _linear(width, width, residual)
        self.feed = nn.Sequential(
            nn.LayerNorm(width),
            _linear(width, 4 * width),
            nn.GELU(),
            _linear(4 * width, width, residual),
        )

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.attend(x).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.project(mixed.transpose(1, 2).flatten(2))
        output: Tensor = x + self.feed(x)
        return output


class Gpt2(nn.Module):
    """GPT-2, with 124 million parameters by default. `forward` returns the loss."""

    def __init__(
        self, width: int = 768, layers: int = 12, words: int = 50257, context: int = 1024
    ) -> None:
        super().__init__()
        self.words = nn.Parameter(DEVIATION * torch.randn(words, width))
        self.places = nn.Parameter(DEVIATION * torch.randn(context, width))
        self.blocks = nn.Sequential(*(Block(width, layers) for _ in range(layers)))
        self.norm = nn.LayerNorm(width)

    def forward(self, tokens: Tensor) -> Tensor:
        x = functional.embedding(tokens[:, :-1], self.words) + self.places[: tokens.shape[1] - 1]
        logits = functional.linear(self.norm(self.blocks(x)), self.words)
        return functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())
