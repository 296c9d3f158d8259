"""Errors, parameter types, the model base class and progress reporting."""
