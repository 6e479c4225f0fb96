"""Frequency times severity."""


class FrequencySeverity:
    pass
