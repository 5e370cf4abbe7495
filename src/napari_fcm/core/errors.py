"""The one exception that users are meant to read."""


class InputError(ValueError):
    """A refusal whose message names the cause and the remedy."""
