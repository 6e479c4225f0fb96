"""The audit's findings, gathered and ranked."""

import html
import textwrap
from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from forest_lens.analyses.audit.finding import Finding
from forest_lens.analyses.audit.influence import isolation_gain
from forest_lens.analyses.audit.outliers import find_outliers
from forest_lens.analyses.audit.overfit import find_overfit, left_unjudged, min_share
from forest_lens.analyses.audit.sentinels import find_sentinels
from forest_lens.analyses.audit.thresholds import find_remote_cuts
from forest_lens.analyses.importance.impurity import gain_scale, impurity_importance
from forest_lens.analyses.importance.permutation import permutation_importance
from forest_lens.analyses.importance.unseen_gain import Rescoring, rescoring
from forest_lens.analyses.splits.split_map import SplitMap, split_map, trees_for_plots
from forest_lens.arrays import Floats
from forest_lens.core.arithmetic import share_of
from forest_lens.core.limits import NotApplicableError, require_choice
from forest_lens.core.result import About, Drawn, Result, describe
from forest_lens.study.evidence import sampled
from forest_lens.study.study import Study, about, cached

_MAX_PANELS = 6
_ROWS_TO_SHUFFLE = 20_000


class Audit(Result):
    """What should not be trusted in a model, worst first.

    Attributes:
        table: `kind, feature, value, rows, share, message`.
        influence: `row, gain, share, feature` for each training row, most influential first: the
            gain per tree from cutting that row off, its share of all the gain, and the feature
            that earns most of it. It is empty without labelled training rows.
        maps: The split maps of the features in the first findings.
    """

    table: pd.DataFrame
    influence: pd.DataFrame
    maps: SplitMap | None
    about: About

    title = "Audit"
    guide = (
        "Each panel is the split map of a feature in a finding, with the value at fault marked. "
        "The last shows the rows whose isolation earns most gain; a bar that dwarfs the rest "
        "deserves a look."
    )

    def sentences(self) -> list[str]:
        """The findings in words, and then what could not be checked."""
        said = self.table["message"].tolist() or [f"Nothing was found: no {self.about['checked']}."]
        return said + [self.about[key] for key in ("not_checked",) if key in self.about]

    def summary(self) -> pd.DataFrame:
        """The most influential rows."""
        return self.influence[:10]

    def __repr__(self) -> str:
        lines = (textwrap.fill(f"- {s}", 96, subsequent_indent="  ") for s in self.sentences())
        return "\n".join([f"Audit of {self.about['model']}", *lines])

    def _repr_html_(self) -> str:
        items = "".join(f"<li>{html.escape(sentence)}</li>" for sentence in self.sentences())
        used = describe(self.about, without=["checked", "not_checked"])
        return f"<p><b>Audit</b><br><small>{html.escape(used)}</small></p><ul>{items}</ul>"

    def plot(self, *, ax: Any = None) -> Drawn:
        """Draw the first findings on their split maps, and the most influential rows."""
        from forest_lens.plots import audit

        maps = None if self.maps is None else (self.maps.table, self.maps.distribution)
        return audit.findings(self.table, maps, self.influence, ax)


def audit(study: Study, *, on: str | None = None) -> Audit:
    """Name the rows and values behind splits that should not be trusted.

    Each finding is of one `kind`:

    - `outlier`: a row, or a few, that lie further out than chance allows and earn gain by being
      cut off. `share` is their part of the feature's gain. For a wrong target with ordinary
      features, `feature` is missing and `share` is their part of all the gain.
    - `sentinel`: a repeated value far from the rest, such as -999, that the trees cut off. `share`
      is its part of the feature's gain.
    - `overfit`: a feature with much gain on the fitted rows and none on unseen ones. `share` is
      its part of all the gain.

    Faults in the data come first, by the gain at stake, and then overfitted features. `rows` lists
    index labels. Without training rows, only remote cuts can be found, and no row can be named.

    Args:
        on: The unseen rows for `overfit`: `"test"` or `"oob"`; by default the first available.

    Examples:
        >>> X, y = fl.datasets.with_outlier()
        >>> found = fl.Lens(fl.ForestRegressor().fit(X, y), train=(X, y)).audit().table
        >>> found.loc[0, ["kind", "feature", "value", "rows"]].tolist()
        ['outlier', 'C', np.float64(12.0), [0]]
    """
    forest, train = study.forest, study.train
    unseen = rescoring(study, on if on is None else require_choice("on", on, ("test", "oob")))
    importance = (
        impurity_importance(study, on=on).table.set_index("feature").loc[forest.schema.names]
    )
    gains = importance["gain"].to_numpy()
    faults, influence = cached(study, "faults", lambda: _faults(study, gains))
    overfit = [] if unseen.rows is None else find_overfit(study, importance, unseen.rows)
    # An outlier's gain never holds on unseen rows, which needs no second finding.
    explained = {fault.feature for fault in faults if fault.share > 0.25}
    if overfit := [finding for finding in overfit if finding.feature not in explained]:
        helpful = _shown_to_help(study, on)
        overfit = [f for f in overfit if forest.schema.names[f.feature] not in helpful]
    findings = _by_gain(faults) + _by_gain(overfit)
    mapped = list(dict.fromkeys(f.feature for f in findings if f.feature is not None))
    names = forest.schema.names[mapped[: _MAX_PANELS - 1]]
    return Audit(
        table=_table(study, findings),
        influence=influence.copy(),
        maps=split_map(study, names, on=on, n_trees=trees_for_plots(forest)) if mapped else None,
        about=about(study, train, gain_scale(forest), **_scope(study, unseen)),
    )


def _faults(study: Study, gains: Floats) -> tuple[list[Finding], pd.DataFrame]:
    """The faults in the training data, and the influence of each row."""
    train, credit = study.train, None
    if train is None:
        faults = find_remote_cuts(study.forest, gains, study.test)
    else:
        faults = find_sentinels(study, gains)
    if _has_targets(study):
        credit = isolation_gain(study)
        faults += find_outliers(study, credit, gains, faults)
    return faults, _influence(study, credit, gains)


def _shown_to_help(study: Study, on: str | None) -> list[Hashable]:
    """The features whose shuffling does clear harm, which are not noise whatever their gain."""
    try:
        table = permutation_importance(sampled(study, _ROWS_TO_SHUFFLE, 0, on)).table
    except NotApplicableError:
        return []
    return list(table["feature"][table["importance"] > 2 * table["std_error"]])


def _has_targets(study: Study) -> bool:
    """Whether the training rows have targets that mean what the model's predictions do."""
    labelled = study.train is not None and study.train.target is not None
    return labelled and study.forest.objective.estimates_target


def _by_gain(findings: list[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: -finding.gain)


def _table(study: Study, findings: list[Finding]) -> pd.DataFrame:
    features = study.forest.schema.features
    index = pd.Index([]) if study.train is None else study.train.index
    names = [None if f.feature is None else features[f.feature].name for f in findings]
    return pd.DataFrame(
        {
            "kind": pd.Series([f.kind for f in findings], dtype=str),
            "feature": pd.Series(names, dtype=object),
            "value": np.array([f.value for f in findings], float),
            "rows": pd.Series([index[f.rows].tolist() for f in findings], dtype=object),
            "share": np.array([f.share for f in findings], float),
            "message": pd.Series([f.message for f in findings], dtype=str),
        }
    )


def _influence(study: Study, credit: NDArray[np.float32] | None, gains: Floats) -> pd.DataFrame:
    if credit is None or study.train is None:
        return pd.DataFrame(columns=["row", "gain", "share", "feature"])
    gain = credit.sum(axis=0, dtype=np.float64)
    order = np.argsort(-gain, kind="stable")
    feature = study.forest.schema.names.take(credit.argmax(axis=0)[order])
    return pd.DataFrame(
        {
            "row": study.train.index.to_flat_index().take(order),
            "gain": gain[order],
            "share": share_of(gain[order], gains.sum()),
            "feature": feature.where(gain[order] > 0),
        }
    )


def _scope(study: Study, unseen: Rescoring) -> dict[str, str]:
    """What was looked for, and what to pass for the rest."""
    checked = ["cuts far from the rest"] if study.train is None else ["sentinel codes"]
    missing = []
    if _has_targets(study):
        checked.insert(0, "outlying rows")
    elif study.forest.objective.estimates_target:
        missing.append("To look for outlying rows and name them, pass Lens(model, train=(X, y)).")
    else:
        missing.append("Outlying rows were not looked for.")
    if unseen.rows is None:
        missing.append(f"Overfitted features were not looked for. {unseen.why_not}")
    else:
        least = min_share(unseen.rows)
        if least < 1:
            checked.append("overfitted features")
        if unjudged := left_unjudged(unseen.rows, least):
            missing.append(unjudged)
    scope = {"checked": " or ".join(filter(None, [", ".join(checked[:-1]), checked[-1]]))}
    return scope | {"not_checked": " ".join(missing)} if missing else scope
