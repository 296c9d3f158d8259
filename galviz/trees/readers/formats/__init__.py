"""One module for each merger-tree format."""
