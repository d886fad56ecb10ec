"""The exceptions that the WebNN specification names, besides `TypeError`."""


class InvalidStateError(RuntimeError):
    """An object was used after it was built, destroyed or lost."""


class NotSupportedError(RuntimeError):
    """The request is valid, but this engine or the chosen back end cannot carry it out."""


class OperationError(RuntimeError):
    """A model could not be read, or a computation failed."""


class FallbackWarning(UserWarning):
    """Some nodes run on the CPU, not on the chosen back end."""
