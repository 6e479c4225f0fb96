"""Charts of experience against a model."""
