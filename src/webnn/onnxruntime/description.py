"""What a session says of its model."""

from dataclasses import dataclass


@dataclass(frozen=True)
class NodeArg:
    """An input or output. A size is a number, a name, or None; where the rank is unknown, the shape is empty."""

    name: str
    type: str
    shape: list[int | str | None]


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
