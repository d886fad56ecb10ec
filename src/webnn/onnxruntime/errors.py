"""ONNX Runtime's exceptions. Their messages start as its own do, and go on with webnn's account of the cause."""

from typing import ClassVar, Self

__all__ = [
    "EPFail",
    "EngineError",
    "Fail",
    "InvalidArgument",
    "InvalidGraph",
    "InvalidProtobuf",
    "ModelLoaded",
    "NoModel",
    "NoSuchFile",
    "NotFound",
    "NotImplemented",
    "RuntimeException",
]


class _Status(Exception):
    code: ClassVar[str]

    @classmethod
    def because(cls, cause: object) -> Self:
        return cls(f"[ONNXRuntimeError] : {cls.code} : {cause}")


class Fail(_Status):
    code = "1 : FAIL"


class InvalidArgument(_Status):
    code = "2 : INVALID_ARGUMENT"


class NoSuchFile(_Status):
    code = "3 : NO_SUCHFILE"


class InvalidProtobuf(_Status):
    code = "7 : INVALID_PROTOBUF"


class NotImplemented(_Status):
    code = "9 : NOT_IMPLEMENTED"


class InvalidGraph(_Status):
    code = "10 : INVALID_GRAPH"


class EPFail(_Status):
    code = "11 : EP_FAIL"


# Nothing here raises these, but other people's code catches them.
class NoModel(_Status): ...


class EngineError(_Status): ...


class RuntimeException(_Status): ...


class ModelLoaded(_Status): ...


class NotFound(_Status): ...
