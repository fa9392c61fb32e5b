"""The trained part of a run, for each testbed: what feeds the backbone, and what reads it."""

from collections.abc import Callable, Iterator
from pkgutil import resolve_name
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from xpe.data.fitted import Fitted
from xpe.model.backbone import Backbone
from xpe.model.encoders import CrossPromptEncoder, TransactionEncoder
from xpe.model.hardware import seed_of
from xpe.settings import Run

Build = Callable[[], nn.Module]
BRIDGE, SOURCE, STAND_IN, READOUT = range(4)  # each part starts from its own random stream


class Batch(NamedTuple):
    codes: Tensor  # (rows, length, fields)
    numbers: Tensor  # (rows, length, numeric fields)
    lengths: Tensor  # (rows,)
    positions: Tensor  # (rows, outputs): where in the data each output stands
    labels: Tensor  # (rows, outputs)


class Learner(nn.Module):
    """Called with a batch's codes and numbers, it gives this run's part of the backbone's input.

    The names of its modules are the keys of stored weights.
    """

    source: nn.Module
    causal: ClassVar[bool]  # whether a position must not see later ones, in the bridge or in the backbone
    most_outputs: ClassVar[int | None]  # of a row; None: one at each position

    def __init__(self, run: Run, fitted: Fitted, bridge: Build, width: int, out_width: int) -> None:
        super().__init__()
        self.run, self.widths = run, (width, out_width)
        self.build_input(fitted, self.seeded(BRIDGE, bridge), run.arm.input_width or width, width)
        self.readout = self.seeded(READOUT, lambda: self._readout(out_width, len(fitted.classes)))

    def build_input(self, fitted: Fitted, bridge: nn.Module, d_in: int, width: int) -> None:
        raise NotImplementedError

    def complete(self, fed: Tensor, batch: Batch, backbone: Backbone) -> Tensor:
        """The backbone's input, (runs × rows, positions, width), from what some runs' learners gave, stacked."""
        raise NotImplementedError

    def read(self, hidden: Tensor, lengths: Tensor) -> Tensor:
        """The features to classify, (rows, outputs, width), in fp32. `lengths` count the run's lead."""
        raise NotImplementedError

    def seeded(self, part: int, build: Build) -> nn.Module:
        """So that a seed gives every arm the same source and readout."""
        torch.default_generator.manual_seed(seed_of(self.run.seed, part))
        return build()

    def trained(self) -> Iterator[tuple[Tensor, float, float]]:
        """Each trained tensor, with its peak rate and its weight decay."""
        recipe = self.run.recipe
        soft_rules = recipe.soft_rules_in_dual or self.run.arm.ratio in (0, 1)
        scales = {
            "source.soft": recipe.soft_lr_scale if soft_rules else 1.0,
            "source.table": self.run.arm.table_lr_scale,
            "source.embeddings.": recipe.embedding_lr_scale,
            "readout.": recipe.readout_lr_scale,
        }
        for name, p in self.named_parameters():
            if p.requires_grad:
                scale = next((scale for prefix, scale in scales.items() if name.startswith(prefix)), 1.0)
                spared = (name == "source.soft" and soft_rules) or (p.ndim == 1 and not recipe.decay_biases)
                yield p, self.run.lr * scale, 0.0 if spared else recipe.weight_decay

    def _readout(self, width: int, classes: int) -> nn.Module:
        if self.run.recipe.head == "linear":
            return nn.Linear(width, classes)
        p = 0.1 if self.run.recipe.backbone_dropout else 0.0  # XLM-R's classification head has the model's dropout
        return nn.Sequential(
            nn.Dropout(p), nn.Linear(width, width), nn.Tanh(), nn.Dropout(p), nn.Linear(width, classes)
        )


class TextLearner(Learner):
    """Puts a prompt before the text, and classifies the whole row."""

    causal, most_outputs = False, 1

    def build_input(self, fitted: Fitted, bridge: nn.Module, d_in: int, width: int) -> None:
        arm = self.run.arm
        ratio = arm.ratio if arm.departure.has_bridge else 0
        self.source = self.seeded(SOURCE, lambda: CrossPromptEncoder(self.run.prompt, width, bridge, ratio, d_in))
        if arm.departure.prompt == "frozen":
            self.source.requires_grad_(False)

    def forward(self, codes: Tensor, numbers: Tensor) -> Tensor:
        return self.source(len(codes)).to(codes.device)

    def complete(self, fed: Tensor, batch: Batch, backbone: Backbone) -> Tensor:
        text = backbone.embed(batch.codes[:, :, 0])
        return torch.cat([fed, text.repeat(len(fed) // len(text), 1, 1)], dim=1)

    def read(self, hidden: Tensor, lengths: Tensor) -> Tensor:
        if self.run.read_at == "first":
            return hidden[:, :1].float()
        if self.run.read_at == "last":
            return hidden.take_along_dim(lengths[:, None, None] - 1, dim=1).float()
        offsets = torch.arange(hidden.shape[1], device=hidden.device)
        text = ((offsets >= self.run.prompt) & (offsets < lengths[:, None]))[:, :, None]
        return (hidden.float() * text).sum(dim=1, keepdim=True) / text.sum(dim=1, keepdim=True)


class EventLearner(Learner):
    """Gives the backbone one vector for each event, and predicts at every position."""

    causal, most_outputs = True, None
    hidden_share: Tensor  # (fields,): of each field's values, in training

    def build_input(self, fitted: Fitted, bridge: nn.Module, d_in: int, width: int) -> None:
        stand_in = self.run.arm.departure.stand_in
        self.source = self.seeded(SOURCE, lambda: TransactionEncoder(fitted.field_sizes, len(fitted.scales), d_in))
        self.bridge = bridge
        self.trunk = self.seeded(STAND_IN, lambda: resolve_name(stand_in)(width) if stand_in else nn.Identity())
        self.source.requires_grad_(not self.run.arm.freeze_encoder)
        hidden = torch.zeros(len(fitted.field_sizes))
        hidden[fitted.id_fields] = self.run.recipe.id_dropout
        self.register_buffer("hidden_share", hidden, persistent=False)

    def forward(self, codes: Tensor, numbers: Tensor) -> Tensor:
        if self.training and self.run.recipe.id_dropout:
            codes = codes * (torch.rand(codes.shape, device=codes.device) >= self.hidden_share)  # 0 is "unknown"
        return self.trunk(self.bridge(self.source(codes, numbers) * self.run.arm.scale))

    def complete(self, fed: Tensor, batch: Batch, backbone: Backbone) -> Tensor:
        return torch.cat([backbone.start.expand(len(fed), 1, -1), fed], dim=1) if self.run.lead else fed

    def read(self, hidden: Tensor, lengths: Tensor) -> Tensor:
        return hidden[:, self.run.lead :].float()


LEARNERS: dict[str, type[Learner]] = {"text": TextLearner, "transactions": EventLearner}
