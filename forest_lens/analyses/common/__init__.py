"""What two or more chapters use."""
