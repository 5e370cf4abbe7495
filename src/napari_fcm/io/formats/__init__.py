"""A module for each file format, with a `read` and, for most, a `write`."""
