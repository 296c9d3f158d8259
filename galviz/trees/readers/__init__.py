"""Reading of merger trees, and their validation and conversion to a ``Forest``."""
