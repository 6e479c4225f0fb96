"""Checks that the labels of a column are levels, and not the marks of a file that was misread."""

import re
from collections.abc import Hashable, Sequence
from numbers import Number

import pandas as pd

from forest_lens.core.tables import listed

# A number as people write it: 70,125 or 1 234,5 or $12 or 4.5% or <0.1 or (300).
_WRITTEN_NUMBER = re.compile(
    r"(?=.*\d)[<>]?[-+−(]?[$€£¥]?\s?-?"  # noqa: RUF001 (the typographer's minus)
    r"(\d*|\d{1,3}([,.'\s]\d{2,3})+)([.,]\d*)?([eE][-+]?\d+)?\s?[%$€£)]?"
)
# Up to this many numbers do no harm as levels, unless most rows have one to themselves.
_FEW_NUMBERS = 20
_MIN_NUMBERS = 5
# Among numbers, this many other labels are strays, or this share of all if that is more.
_STRAYS = 3
_STRAY_SHARE = 0.1


def check_levels(name: Hashable, column: pd.Series, labels: Sequence[Hashable]) -> None:
    """Refuse a column whose distinct `labels` are misread. A category may hold any numbers."""
    refuse_twins(f"Column {name!r}", labels)
    if not isinstance(column.dtype, pd.CategoricalDtype):
        _refuse_numbers(name, labels, len(column))


def refuse_twins(what: str, labels: Sequence[Hashable]) -> None:
    """Refuse a label that is present both as text and as something else, like 101 and "101"."""
    others = [label for label in labels if not isinstance(label, str)]
    texts = {label.strip(): label for label in labels if isinstance(label, str)} if others else {}
    for label in others if texts else ():
        written = str(label).removesuffix(".0")
        if (twin := texts.get(written, texts.get(f"{written}.0"))) is not None:
            raise ValueError(
                f"{what} holds both {listed([label])} and {twin!r}, which would count as two "
                "labels. Give all its values one type, for example with .astype('string')."
            )


def _refuse_numbers(name: Hashable, labels: Sequence[Hashable], n_rows: int) -> None:
    texts = pd.Series([str(label).strip() for label in labels], dtype=object)
    is_number = texts.str.fullmatch(_WRITTEN_NUMBER).to_numpy(bool)
    numbers = texts[is_number]
    n_strays = int((~is_number).sum())
    many = len(numbers) > _FEW_NUMBERS or len(numbers) >= max(_MIN_NUMBERS, n_rows / 2)
    if not many or n_strays > max(_STRAYS, _STRAY_SHARE * len(texts)):
        return
    if numbers.str.isdigit().all():
        all_text = not any(isinstance(label, Number) for label in labels)
        if (all_text and not n_strays) or numbers.str.match(r"0\d").any():
            return  # Codes, such as postcodes.
    unreadable = pd.to_numeric(texts, errors="coerce").isna().to_numpy()
    odd = [*texts[~is_number], *texts[is_number & unreadable]]
    cause = (
        f"is read as text because of {listed(odd, 3)}. Correct such values or make them missing, "
        "then convert it"
        if odd
        else f"holds text, such as {next(x for x in labels if isinstance(x, str))!r}. Convert it"
    )
    raise ValueError(
        f"Column {name!r} has {len(numbers):,} different numbers, but {cause} with pd.to_numeric. "
        "If they are codes, make it a pandas category, with .astype('category')."
    )
