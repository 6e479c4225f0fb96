"""One module for each area. Its `races(workload)` yields the races that apply."""
