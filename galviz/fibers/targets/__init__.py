"""Target lists."""
