"""Timings of the public calls beside other tools. Run `python -m benchmarks --help`."""
