"""The model form, checked rows and what else everything above is built from."""
