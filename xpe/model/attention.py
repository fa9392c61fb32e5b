"""Two ways to attend, for the models whose attention is known to be plain.

SHORT_ROWS is for a CPU, where the fused kernel lacks dropout and its bf16 backward pass is slow.

FUSED is the stock fused kernel under a name that transformers builds no mask for. Its own mask depends on the rows'
padding, and on whether a CUDA graph is being captured: each would compile the layers again, or wait for the device.
"""

from typing import Any

import transformers
from torch import Tensor, nn
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import eager_mask

SHORT_ROWS, FUSED = "xpe_short_rows", "xpe_fused"
LANES = 16  # of a vector register. Softmax and the small products take twice as long on rows that end within one.


def attend(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    scaling: float,
    dropout: float = 0.0,
    **_: Any,
) -> tuple[Tensor, None]:
    """Queries (rows, heads, positions, width) to (rows, positions, heads, width). Heads may share keys and values."""
    rows, heads, positions, width = query.shape
    extra = -key.shape[2] % LANES
    mask = query.new_zeros(1, 1, 1, key.shape[2]) if attention_mask is None else attention_mask
    mask = nn.functional.pad(mask, (0, extra), value=float("-inf"))
    key, value = (nn.functional.pad(x, (0, 0, 0, extra)) for x in (key, value))
    # The heads that share a key go through one product, in place of copies of that key.
    scores = (query * scaling).reshape(rows, key.shape[1], -1, width) @ key.mT
    weights = (scores.view(rows, heads, positions, -1) + mask).softmax(dim=3)
    weights = nn.functional.dropout(weights, p=dropout, training=module.training)
    mixed = weights.view(scores.shape) @ value
    return mixed.view(rows, heads, positions, width).transpose(1, 2).contiguous(), None


transformers.AttentionInterface.register(SHORT_ROWS, attend)
transformers.AttentionMaskInterface.register(SHORT_ROWS, eager_mask)
transformers.AttentionInterface.register(FUSED, sdpa_attention_forward)
