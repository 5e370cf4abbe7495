"""Saved work: its files, and how they are written and opened again."""
