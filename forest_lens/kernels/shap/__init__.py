"""Shapley values and Friedman's H, which visit every leaf."""
