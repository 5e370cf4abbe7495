"""The whole job on arrays: from what the user passes in to a result."""
