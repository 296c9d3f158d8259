"""The schedule lab."""
