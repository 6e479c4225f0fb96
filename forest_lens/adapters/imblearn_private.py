"""The one private name of imbalanced-learn that is read."""

from typing import Any

from forest_lens.adapters.source import packages_of, private


def resizes_classes(sampler: Any) -> bool:
    """Whether it samples to a size. Those that only clean have the same public settings."""
    if "imblearn" not in packages_of(sampler):
        return False
    kind = private("imbalanced-learn", "_sampling_type", sampler)
    return kind in ("over-sampling", "under-sampling")


def balances_classes(sampler: Any) -> bool:
    """Whether it leaves every class about equally common."""
    balancing = ("auto", "all", "not majority", "not minority", 1)
    return resizes_classes(sampler) and sampler.sampling_strategy in balancing
