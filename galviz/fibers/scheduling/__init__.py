"""The full problem: which fiber observes which galaxy in each exposure."""
