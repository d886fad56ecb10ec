"""Options of sessions and runs. All are kept, so that ONNX Runtime can be given them with a model."""

import ctypes
import os
from dataclasses import dataclass, field
from enum import IntEnum
from functools import partialmethod
from typing import Any, NamedTuple

from webnn.onnxruntime import errors, installed

# Entries that change results or set a safeguard, and that webnn cannot honour; each with its harmless values.
_REFUSED_ENTRIES = {
    "optimization.constant_folding_max_output_size_in_bytes": ("0",),
    "session.compile_only": ("0",),
    "session.disable_model_compile": ("0",),
    "session.function_expansion_byte_limit": (),
    "session.function_expansion_node_limit": (),
    "session.gqa_value_layout": ("BNSH",),
    "session.load_model_format": ("ONNX",),
    "session.model_external_initializers_file_folder_path": (),
    "session.set_denormal_as_zero": ("0",),
    "session.strict_shape_type_inference": ("0",),
}
_GIVING_WEIGHTS = "add_initializer", "add_external_initializers", "add_external_initializers_from_files_in_memory"
_CHOOSING_PROVIDERS = (
    "add_provider",
    "add_provider_for_devices",
    "set_provider_selection_policy",
    "set_provider_selection_policy_delegate",
)
_SHRINKAGE = "memory.enable_memory_arena_shrinkage"


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


class _Call(NamedTuple):
    method: str
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]


@dataclass(slots=True, kw_only=True, eq=False)
class _Options:
    logid: str = ""
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    _entries: dict[str, str] = field(default_factory=dict, init=False)
    _calls: list[_Call] = field(default_factory=list, init=False)

    def _record(self, method: str, /, *arguments: Any, **keywords: Any) -> None:
        self._calls.append(_Call(method, arguments, keywords))

    def _entry(self, key: str) -> str:
        if key not in self._entries:
            raise RuntimeError(f"{type(self).__name__} does not have configuration with key: {key}")
        return self._entries[key]


@dataclass(slots=True, kw_only=True, eq=False)
class RunOptions(_Options):
    terminate: bool = False
    """Stops the runs that have these options, and refuses new ones."""
    only_execute_path_to_fetches: bool = False
    _has_adapters: bool = field(default=False, init=False)
    _twin: Any = field(default=None, init=False)
    """ONNX Runtime's options, once it has run with these. They are kept in step, so that its runs can be stopped."""

    def __setattr__(self, name: str, value: object) -> None:
        object.__setattr__(self, name, value)
        if not name.startswith("_") and (twin := getattr(self, "_twin", None)):
            setattr(twin, name, value)

    def _record(self, method: str, /, *arguments: Any, **keywords: Any) -> None:
        if self._twin:
            getattr(self._twin, method)(*arguments, **keywords)
        else:
            _Options._record(self, method, *arguments, **keywords)

    def add_run_config_entry(self, key: str, value: str) -> None:
        if self._entries.get(key) != value:
            self._entries[key] = value
            self._record("add_run_config_entry", key, value)

    def add_active_adapter(self, adapter: object) -> None:
        self._has_adapters = True
        self._record("add_active_adapter", adapter)

    def get_run_config_entry(self, key: str) -> str:
        return self._entry(key)

    def _shrinks_arena(self) -> bool:
        arenas = [arena for arena in self._entries.get(_SHRINKAGE, "").split(";") if arena]
        if others := [arena for arena in arenas if arena not in ("cpu", "cpu:0")]:
            raise errors.InvalidArgument.because(f'{_SHRINKAGE} names "{others[0]}", but the only arena is "cpu:0"')
        return bool(arenas)


@dataclass(slots=True, kw_only=True, eq=False)
class SessionOptions(_Options):
    intra_op_num_threads: int = 0
    """The context's `threads`; 0 is one a core."""
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    """If not, each run gives its large buffers back as it ends."""
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""
    _sizes_by_name: dict[str, int] = field(default_factory=dict, init=False)
    _sizes_by_denotation: dict[str, int] = field(default_factory=dict, init=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value
        self._record("add_session_config_entry", key, value)

    def get_session_config_entry(self, key: str) -> str:
        return self._entry(key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._sizes_by_name[name] = size
        self._record("add_free_dimension_override_by_name", name, size)

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        self._sizes_by_denotation[denotation.lower()] = size
        self._record("add_free_dimension_override_by_denotation", denotation, size)

    def register_custom_ops_library(self, path: str) -> None:
        _check_library(path)
        self._record("register_custom_ops_library", path)

    def _check_honoured(self) -> None:
        for key, value in self._entries.items():
            if value and key in _REFUSED_ENTRIES and value not in _REFUSED_ENTRIES[key]:
                raise errors.NotImplemented.because(f'webnn cannot honour {key} = "{value}"; leave that entry out')
        if any(call.method in _GIVING_WEIGHTS for call in self._calls):
            raise errors.NotImplemented.because("webnn takes weights only from the model and its external data files")

    def has_providers(self) -> bool:
        return any(call.method in _CHOOSING_PROVIDERS for call in self._calls)

    add_external_initializers = partialmethod(_Options._record, "add_external_initializers")
    add_external_initializers_from_files_in_memory = partialmethod(
        _Options._record, "add_external_initializers_from_files_in_memory"
    )
    add_initializer = partialmethod(_Options._record, "add_initializer")
    add_provider = partialmethod(_Options._record, "add_provider")
    add_provider_for_devices = partialmethod(_Options._record, "add_provider_for_devices")
    set_provider_selection_policy = partialmethod(_Options._record, "set_provider_selection_policy")
    set_provider_selection_policy_delegate = partialmethod(_Options._record, "set_provider_selection_policy_delegate")


def _check_library(path: str) -> None:
    """Programs catch this failure where they register a library, and go on without it."""
    if ort := installed.runtime():
        try:
            ort.SessionOptions().register_custom_ops_library(path)
        except Exception as error:
            errors.raise_namesake(error)
            raise
    elif not isinstance(path, str | bytes):
        raise TypeError(f"the path of a library must be a string, not {type(path).__name__}")
    elif not os.path.isfile(path):  # One that exists is not loaded: it may need ONNX Runtime, and nothing will call it.
        try:
            ctypes.CDLL(path)  # The system may find it by its name.
        except OSError as error:
            raise errors.Fail.because(f"Failed to load library {path} with error: {error}") from None
