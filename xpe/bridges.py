"""The bridges under test. Each maps (batch, tokens, in) to (batch, tokens, out).

Argument order, defaults and `state_dict` keys are those of the published modules, so their checkpoints load.
"""

import warnings

import torch
from torch import Tensor, nn

from xpe.errors import UserError, check_choice, check_count, check_share

ACTIVATIONS = {"gelu": nn.GELU, "silu": nn.SiLU, "none": nn.Identity}


class ProjectionAdapter(nn.Module):
    """LayerNorm, Linear, activation, Linear. With `depth=1`, the norm and one Linear (`up`) to `d_lfm`."""

    def __init__(
        self,
        d_encoder: int = 256,
        d_lfm: int = 1024,
        hidden: int | None = None,
        use_layernorm: bool = True,
        *,
        depth: int = 2,
        activation: str = "gelu",
    ) -> None:
        super().__init__()
        hidden = 2 * d_lfm if hidden is None else hidden
        check_count(d_encoder=d_encoder, d_lfm=d_lfm, hidden=hidden)
        check_choice("depth", depth, (1, 2))
        check_choice("activation", activation, ACTIVATIONS)
        self.input_norm = nn.LayerNorm(d_encoder) if use_layernorm else nn.Identity()
        self.up = nn.Linear(d_encoder, hidden if depth == 2 else d_lfm)
        self.act = ACTIVATIONS[activation]() if depth == 2 else nn.Identity()
        self.down = nn.Linear(hidden, d_lfm) if depth == 2 else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.down(self.act(self.up(self.input_norm(x))))


class LSTMWrapper(nn.Module):
    """An LSTM's output at every position, through an MLP."""

    def __init__(self, lstm: nn.LSTM, mlp: nn.Module) -> None:
        super().__init__()
        self.lstm = lstm
        self.mlp = mlp

    def forward(self, x: Tensor) -> Tensor:
        # Under autocast, cuDNN may run the LSTM in fp16, where gradients underflow, and not every CPU has a bf16 LSTM.
        with torch.autocast(x.device.type, enabled=False):
            x = x.to(self.lstm.get_parameter("weight_ih_l0").dtype)
            drops = x.is_cuda and self.lstm.training and self.lstm.dropout > 0 and not self.lstm.proj_size
            hidden = layer_by_layer(self.lstm, x) if drops else self.lstm(x)[0]
        return self.mlp(hidden)


def layer_by_layer(lstm: nn.LSTM, x: Tensor) -> Tensor:
    """`lstm(x)[0]` in training, with torch's dropout. cuDNN's has a state, which is slow to rebuild for each seed."""
    directions = 1 + lstm.bidirectional
    state = x.new_zeros(directions, x.shape[0 if lstm.batch_first else 1], lstm.hidden_size)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # that cuDNN copies a layer's weights
        for layer in range(lstm.num_layers):
            sets = lstm.all_weights[layer * directions : (layer + 1) * directions]
            weights: list[Tensor] = [p for own in sets for p in own]
            x = nn.functional.dropout(x, lstm.dropout) if layer else x
            x, *_ = torch.lstm(x, (state, state), weights, lstm.bias, 1, 0, True, lstm.bidirectional, lstm.batch_first)
    return x


class LightweightSelfAttentionHead(nn.Module):
    """One post-norm self-attention block and a Linear."""

    def __init__(
        self, num_heads: int, embed_dim: int, output_dim: int, dropout: float = 0.1, *, causal: bool = False
    ) -> None:
        super().__init__()
        check_count(num_heads=num_heads, embed_dim=embed_dim, output_dim=output_dim)
        check_share(dropout=dropout)
        if embed_dim % num_heads:
            raise UserError(f"num_heads ({num_heads}) must divide embed_dim ({embed_dim})")
        self.causal = causal
        self.self_attn = nn.MultiheadAttention(embed_dim, num_heads, dropout=dropout, batch_first=True)
        self.dropout = nn.Dropout(dropout)
        self.layernorm = nn.LayerNorm(embed_dim)
        self.out_proj = nn.Linear(embed_dim, output_dim)

    def forward(self, x: Tensor) -> Tensor:
        n = x.shape[1]
        future = torch.ones(n, n, dtype=torch.bool, device=x.device).triu(1) if self.causal else None
        attended, _ = self.self_attn(x, x, x, attn_mask=future, is_causal=self.causal, need_weights=False)
        return self.out_proj(self.layernorm(x + self.dropout(attended)))


def gen_mlp_head(
    input_size: int, hidden_size: int, output_size: int, num_layers: int, dropout: float = 0.1
) -> nn.Sequential:
    """`num_layers` blocks of Linear, ReLU and Dropout, then an output Linear: `num_layers + 1` Linears in all."""
    check_count(input_size=input_size, hidden_size=hidden_size, output_size=output_size, num_layers=num_layers)
    check_share(dropout=dropout)
    layers: list[nn.Module] = []
    for width in [input_size] + [hidden_size] * (num_layers - 1):
        layers += [nn.Linear(width, hidden_size), nn.ReLU(), nn.Dropout(dropout)]
    return nn.Sequential(*layers, nn.Linear(hidden_size, output_size))


def gen_lstm_head(
    input_size: int, hidden_size: int, output_size: int, num_layers: int, dropout: float, *, causal: bool = False
) -> LSTMWrapper:
    """An LSTM, bidirectional unless `causal`, then a one-block MLP."""
    check_count(input_size=input_size, hidden_size=hidden_size, num_layers=num_layers)
    check_share(dropout=dropout)
    between = dropout if num_layers > 1 else 0.0
    lstm = nn.LSTM(input_size, hidden_size, num_layers, batch_first=True, dropout=between, bidirectional=not causal)
    return LSTMWrapper(lstm, gen_mlp_head(hidden_size * (1 if causal else 2), hidden_size, output_size, 1, dropout))


def gen_attn_head(
    num_heads: int, input_size: int, hidden_size: int, output_size: int, dropout: float, *, causal: bool = False
) -> nn.Sequential:
    """Self-attention at the input's width, then a one-block MLP."""
    check_count(input_size=input_size)
    attention = LightweightSelfAttentionHead(num_heads, input_size, input_size, dropout, causal=causal)
    return nn.Sequential(attention, gen_mlp_head(input_size, hidden_size, output_size, 1, dropout))
