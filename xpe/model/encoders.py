"""The trained modules beside the bridge: a table of virtual tokens, or an encoder of transactions."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from xpe.bridges import LSTMWrapper
from xpe.errors import UserError, check_count, check_share

PLAIN_LAYERS = (nn.Sequential, nn.LayerNorm, nn.GELU, nn.SiLU, nn.ReLU, nn.Tanh)


class CrossPromptEncoder(nn.Module):
    """A prompt of `n` vectors: a plain soft prompt, then a `ratio` of them from a table through `bridge`.

    Ratio 0 is soft prompt tuning (SPT), 1 is XPE, and anything between is DUAL.
    """

    def __init__(
        self, n: int, d_model: int, bridge: nn.Module | None = None, ratio: float = 1.0, d_encoder: int = 256
    ) -> None:
        super().__init__()
        check_share(ratio=ratio)
        check_count(0, n=n)
        check_count(d_model=d_model, d_encoder=d_encoder)
        encoded = max(1, min(n - 1, int(n * ratio))) if 0 < ratio < 1 and n else int(n * ratio)
        if encoded and bridge is None:
            raise UserError("bridge is needed when ratio is above 0")
        # Both tables are drawn whole, so that one seed gives a position the same start at every ratio.
        soft, table = torch.randn(n, d_model), torch.randn(n, d_encoder)
        self.d_model = d_model
        self.soft = nn.Parameter(soft[: n - encoded].clone()) if encoded < n else None
        self.table = nn.Parameter(table[n - encoded :].clone()) if encoded else None
        self.bridge = bridge if encoded else None
        self.stochastic = self.bridge is not None and not all(map(_draws_nothing, self.bridge.modules()))

    def forward(self, batch_size: int = 1) -> Tensor:
        """The prompt, (batch_size, n, d_model). A bridge's dropout is drawn for each example."""
        rows = batch_size if self.training and self.stochastic else 1
        parts = [] if self.soft is None else [self.soft.expand(rows, -1, -1)]
        if self.table is not None and self.bridge is not None:
            parts.append(self.bridge(self.table.expand(rows, -1, -1)))
        return (torch.cat(parts, dim=1) if parts else torch.empty(1, 0, self.d_model)).expand(batch_size, -1, -1)


def _draws_nothing(module: nn.Module) -> bool:
    """Only known layers are trusted: any other code may call `F.dropout` or add noise."""
    if type(module) is nn.Dropout:
        return module.p == 0
    if type(module) in (nn.LSTM, nn.MultiheadAttention):
        return not module.dropout
    return type(module) in PLAIN_LAYERS or type(module).__module__ in ("xpe.bridges", nn.Linear.__module__)


class TransactionEncoder(nn.Module):
    """One vector for each transaction, from that transaction alone. It ends without a normalisation.

    `fields` gives the number of values and the embedding width of each coded field (categories, calendar, bins).
    Numbers (amounts, the gap since the previous event) pass through asinh, which keeps signs and tames tails.
    """

    def __init__(self, fields: Sequence[tuple[int, int]], n_numeric: int, d_out: int = 256) -> None:
        super().__init__()
        check_count(fields=min(map(min, fields), default=0), d_out=d_out)
        check_count(0, n_numeric=n_numeric)
        self.embeddings = nn.ModuleList(nn.Embedding(values, width) for values, width in fields)
        features = sum(width for _, width in fields) + n_numeric
        self.mix = nn.Sequential(nn.Linear(features, d_out), nn.SiLU(), nn.Linear(d_out, d_out))

    def forward(self, codes: Tensor, numbers: Tensor) -> Tensor:
        """Codes (batch, events, fields) and numbers (batch, events, n_numeric) to (batch, events, d_out)."""
        embedded = [embed(field) for embed, field in zip(self.embeddings, codes.unbind(2), strict=True)]
        return self.mix(torch.cat([*embedded, numbers.asinh()], dim=2))


def lstm_stand_in(width: int) -> nn.Module:
    """A trained LSTM in the place of the frozen backbone."""
    return LSTMWrapper(nn.LSTM(width, width, batch_first=True), nn.LayerNorm(width))
