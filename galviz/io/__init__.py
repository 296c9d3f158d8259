"""File input and output: tables, NetCDF files, runs and the workspace."""
