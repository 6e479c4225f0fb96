"""Our own forest, its tuning, and its combinations with GLMs."""
