"""The tools of the Correct tab, each with its options."""
