"""The audit: one module for each kind of finding, and `run` to gather them."""
