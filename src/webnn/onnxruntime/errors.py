"""ONNX Runtime's exceptions. Their messages start as its own do, and go on with webnn's account of the cause."""

from typing import ClassVar, Self

__all__ = [
    "DeviceReset",
    "EPFail",
    "EngineError",
    "Fail",
    "InvalidArgument",
    "InvalidGraph",
    "InvalidProtobuf",
    "ModelLoadCanceled",
    "ModelLoaded",
    "ModelRequiresCompilation",
    "NoModel",
    "NoSuchFile",
    "NotFound",
    "NotImplemented",
    "RuntimeException",
]


class Status(Exception):
    code: ClassVar[str]

    @classmethod
    def because(cls, cause: object) -> Self:
        return cls(f"[ONNXRuntimeError] : {cls.code} : {cause}")

    @property
    def cause(self) -> str:
        return str(self).partition(f"{self.code} : ")[2]

    def adding(self, sentence: str) -> Self:
        self.args = (f"{self}\n{sentence}",)
        return self


class Fail(Status):
    code = "1 : FAIL"


class InvalidArgument(Status):
    code = "2 : INVALID_ARGUMENT"


class NoSuchFile(Status):
    code = "3 : NO_SUCHFILE"


class InvalidProtobuf(Status):
    code = "7 : INVALID_PROTOBUF"


class NotImplemented(Status):
    code = "9 : NOT_IMPLEMENTED"


class InvalidGraph(Status):
    code = "10 : INVALID_GRAPH"


class EPFail(Status):
    code = "11 : EP_FAIL"


# Only ONNX Runtime itself gives rise to these.
class NoModel(Status): ...


class EngineError(Status): ...


class RuntimeException(Status): ...


class ModelLoaded(Status): ...


class NotFound(Status): ...


class ModelLoadCanceled(Status): ...


class ModelRequiresCompilation(Status): ...


class DeviceReset(Status): ...


def raise_namesake(error: Exception) -> None:
    """If `error` is a status of ONNX Runtime itself, raises the one of that name here."""
    if (name := type(error).__name__) in __all__:
        raise globals()[name](*error.args) from None
