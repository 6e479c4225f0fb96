"""What the user declares of a model's objective, in place of what could be read."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from forest_lens.core.forest import Forest
from forest_lens.core.limits import require_choice, require_fraction
from forest_lens.core.links import IDENTITY, LOG, SOFTMAX, Link, logit, separate_logits
from forest_lens.core.losses import LOSSES, Loss, deviance, pinball, users_loss
from forest_lens.core.model import Model
from forest_lens.core.objective import Decision
from forest_lens.core.rows import Target
from forest_lens.core.tables import listed

_Model = TypeVar("_Model", bound=Model)

_LINKS = ("identity", "log", "logit", "softmax")
_LOSSES_WITH_A_NUMBER: dict[str, Callable[[float], Loss]] = {
    "tweedie": deviance,
    "quantile": pinball,
}


@dataclass(frozen=True)
class Declared:
    """The arguments of `Lens` that bear these names."""

    positive: Hashable = None
    decision_threshold: float | None = None
    link: str | None = None
    loss: Any = None

    def applied_to(self, model: _Model) -> _Model:
        if self.link is not None:
            model = _with_link(model, require_choice("link", self.link, _LINKS), self.loss)
        if self.loss is not None:
            loss = named_loss(model, self.loss)
            model = replace(model, objective=replace(model.objective, loss=loss))
        if self.positive is not None:
            model = model.facing(_position(model, self.positive))
        if self.decision_threshold is not None:
            _require_two_classes(model, "decision_threshold")
            threshold = require_fraction("decision_threshold", self.decision_threshold)
            decision = Decision(threshold, model.objective.positive)
            model = replace(model, objective=replace(model.objective, decision=decision))
        return model


def named_loss(model: Model, loss: Any) -> Loss:
    """A loss given by name, as a name and a number, or as a function of `(y, prediction)`."""
    if callable(loss):
        if model.is_classifier and len(model.targets) > 1:
            raise ValueError("A loss function cannot score several sets of classes. Name a loss.")
        return users_loss(loss, model.targets[0].classes)
    model.objective.require_target_scale()
    if isinstance(loss, tuple) and len(loss) == 2 and not model.is_classifier:
        family = _LOSSES_WITH_A_NUMBER[require_choice("loss", loss[0], _LOSSES_WITH_A_NUMBER)]
        return family(float(loss[1]))
    fitting = [name for name, known in LOSSES.items() if known.for_classes == model.is_classifier]
    return LOSSES[require_choice("loss", loss, fitting)]


def _with_link(model: _Model, name: str, loss: Any) -> _Model:
    numeric_loss = isinstance(loss, str) and loss in LOSSES and not LOSSES[loss].for_classes
    of_classes = name in ("logit", "softmax") and not numeric_loss
    link = _link(name, of_classes)
    if model.objective.link_is_known and link.name == model.link.name:
        return model
    # A custom objective that left no trace reads as a boosted sum of plain numbers.
    boosted = isinstance(model, Forest) and not model.averaged
    if model.objective.link_is_known and (model.link != IDENTITY or not boosted):
        raise ValueError(
            f"This {model.source} has a link of its own ({model.link.name}). `link` is for a "
            "custom objective; leave it out."
        )
    fits = (model.n_outputs > 1) == (name == "softmax") if of_classes else name != "softmax"
    if not fits or (model.is_classifier and not of_classes):
        raise ValueError(
            f"link={name!r} does not suit this {model.source}, which has {model.n_outputs} raw "
            "output(s). Two classes take 'logit', more take 'softmax', and numbers 'identity' or "
            "'log'."
        )
    targets = model.targets
    if of_classes and not model.is_classifier:
        targets = (Target(classes=tuple(range(max(model.n_outputs, 2)))),)
    objective = replace(model.objective, link=link, loss=None, name="custom", estimates_target=True)
    return replace(model, objective=objective, targets=targets)


def _link(name: str, of_classes: bool) -> Link:
    if name == "logit":
        return logit() if of_classes else separate_logits()
    return {"identity": IDENTITY, "log": LOG, "softmax": SOFTMAX}[name]


def _require_two_classes(model: Model, argument: str) -> None:
    if not model.is_binary:
        raise ValueError(
            f"`{argument}` is for a classifier of two classes, and this {model.source} predicts "
            f"{listed(model.responses)}. Leave it out; `output=` chooses what a figure follows."
        )


def _position(model: Model, label: Hashable) -> int:
    _require_two_classes(model, "positive")
    classes = model.responses.tolist()
    if label not in classes:
        raise ValueError(f"`positive` must be one of the classes {listed(classes)}, not {label!r}.")
    return int(classes.index(label))
