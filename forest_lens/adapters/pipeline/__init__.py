"""A pipeline's steps, folded into the trees after them."""
