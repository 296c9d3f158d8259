"""Reading and writing tables in any supported format, independent of what the columns mean."""
