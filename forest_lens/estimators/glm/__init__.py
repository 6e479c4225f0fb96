"""Rating plans, alone and combined with an ensemble."""
