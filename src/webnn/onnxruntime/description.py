"""What a session says of its model."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class NodeArg:
    """An input or output. A size is a number, a name, or None; where the rank is unknown, the shape is empty."""

    name: str
    type: str
    _shape: list[int | str | None] = field(hash=False)

    @property
    def shape(self) -> list[int | str | None]:
        """A copy, since programs write their own sizes into it."""
        return list(self._shape)

    def __repr__(self) -> str:
        return f"NodeArg(name={self.name!r}, type={self.type!r}, shape={self._shape})"


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


@dataclass(frozen=True)
class Description:
    inputs: list[NodeArg]
    outputs: list[NodeArg]
    overridable: list[NodeArg]
    metadata: ModelMetadata
