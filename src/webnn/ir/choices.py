"""What the `cpu` back end records for `explain`. It is stored with the program, so a warm start loads this module."""

from dataclasses import dataclass

from webnn.ir.graph import titled

ASCII_SIGNS = str.maketrans({"×": "x", "→": "->"})
"""For a kernel's description, where other characters may not print."""


@dataclass(frozen=True)
class KernelChoice:
    """The kernel that computes a matrix product, a convolution or attention, or a part of one."""

    operator: str
    label: str
    kernel: str
    declined: dict[str, str]
    """The faster methods that were considered, and why each was not used."""

    @property
    def node(self) -> str:
        return titled(self.operator, self.label)

    @property
    def reasons(self) -> str:
        return "; ".join(f"{method} declined, because {reason}" for method, reason in self.declined.items())

    def __str__(self) -> str:
        return f"{self.node}: {self.kernel}" + (f"; {self.reasons}" if self.declined else "")
