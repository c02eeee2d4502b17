"""The error of a network that no file can hold."""


class NotConvertible(ValueError):
    """The network cannot be converted. The message is a clause that can follow a colon."""


class UnsupportedForm(Exception):
    """An operator has a translation, but not in this form. The message goes after its name."""
