"""The error of a network that no file can hold."""


class NotConvertible(ValueError):
    """The error for a network that no file can hold. Its message can follow a colon."""


class UnsupportedForm(Exception):
    """The error for a use of an operator that has no translation. Its message follows the name."""
