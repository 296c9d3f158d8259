"""The fiber lab."""
