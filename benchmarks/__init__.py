"""Every measured figure in the docs. Run with ``make bench``."""
