"""The growth of one tree."""
