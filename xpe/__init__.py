"""Which small bridge should feed a frozen language model?"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from xpe.experiment import Expect, Experiment
from xpe.settings import BASELINE, PAPER_METHODS, Arm

if TYPE_CHECKING:
    from xpe.bridges import (
        LightweightSelfAttentionHead,
        LSTMWrapper,
        ProjectionAdapter,
        gen_attn_head,
        gen_lstm_head,
        gen_mlp_head,
    )
    from xpe.model.encoders import CrossPromptEncoder, TransactionEncoder

__version__ = "0.1.0"
__all__ = [
    "BASELINE",
    "PAPER_METHODS",
    "Arm",
    "CrossPromptEncoder",
    "Expect",
    "Experiment",
    "LSTMWrapper",
    "LightweightSelfAttentionHead",
    "ProjectionAdapter",
    "TransactionEncoder",
    "gen_attn_head",
    "gen_lstm_head",
    "gen_mlp_head",
    "load_bridge",
]


def __getattr__(name: str) -> Any:
    """Import on first use, so that commands which train nothing never pay for torch."""
    if name == "stats":
        return import_module("xpe.stats")
    if name == "load_bridge":
        return import_module("xpe.records").load_bridge
    if name in __all__:
        return getattr(import_module("xpe.model.encoders" if name.endswith("Encoder") else "xpe.bridges"), name)
    raise AttributeError(f"module 'xpe' has no attribute {name!r}")
