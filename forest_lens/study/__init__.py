"""A model opened with the user's rows, and the choice of rows that are evidence."""
