"""Our own forest, and what is done with one: tuning, thinning and imputation."""
