"""A diagnosis, or the stacks, as text, as data and as a page."""
