"""What passes and back ends may assume of an operator without knowing which one it is."""

from enum import Flag, auto


class Trait(Flag):
    NONE = 0
    ELEMENTWISE = auto()
    """Each element of the result comes from the operands' elements at the same position, after broadcasting."""
    COMMUTATIVE = auto()
    """Its two operands may change places."""
    VIEW = auto()
    """A movement that gives one result from one operand, whose memory can be read in place with other strides."""
    MOVEMENT = auto()
    """Each element of a result is an element of an operand, chosen by position alone. It is therefore exact."""
    GATHER = auto()
    """It reads `input` at the positions that `indices` holds, and is exact."""
    SCATTER = auto()
    """It writes `updates` at the positions that `indices` holds."""
    EXACT = auto()
    """Computed in a wider type, its result is still a number of the operands' own type."""
    DISCONTINUOUS = auto()
    """The last bit of an operand can change the result by much more, as in a comparison, a sort or a rounding."""

    def with_implied(self) -> "Trait":
        traits = self
        if Trait.VIEW in traits:
            traits |= Trait.MOVEMENT
        if traits & (Trait.MOVEMENT | Trait.GATHER):
            traits |= Trait.EXACT
        return traits
