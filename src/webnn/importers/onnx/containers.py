"""Sequences and optionals."""


class TensorSequence:
    pass


class Maybe:
    pass
