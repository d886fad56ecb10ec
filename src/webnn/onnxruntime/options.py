"""Options of sessions and runs. Those that only tune ONNX Runtime's own machinery are kept, and change nothing."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import NoReturn

from webnn.onnxruntime import errors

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


@dataclass(slots=True, kw_only=True, eq=False)
class _Options:
    logid: str = ""
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    _entries: dict[str, str] = field(default_factory=dict, init=False)

    def _entry(self, key: str) -> str:
        if key not in self._entries:
            raise RuntimeError(f"{type(self).__name__} does not have configuration with key: {key}")
        return self._entries[key]


@dataclass(slots=True, kw_only=True, eq=False)
class RunOptions(_Options):
    terminate: bool = False
    """Stops the runs that have these options, and refuses new ones."""
    only_execute_path_to_fetches: bool = False

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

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

    def get_session_config_entry(self, key: str) -> str:
        return self._entry(key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._sizes_by_name[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        self._sizes_by_denotation[denotation.lower()] = size

    def _check_entries(self) -> None:
        for key, value in self._entries.items():
            if value and key in _REFUSED_ENTRIES and value not in _REFUSED_ENTRIES[key]:
                raise errors.NotImplemented.because(f'webnn cannot honour {key} = "{value}"; leave that entry out')

    def has_providers(self) -> bool:
        return False

    def register_custom_ops_library(self, path: str) -> NoReturn:
        raise errors.NotImplemented.because(f"webnn cannot use the custom operators in {path}")

    def add_initializer(self, *arguments: object) -> NoReturn:
        raise errors.NotImplemented.because("webnn takes weights only from the model and its external data files")

    add_external_initializers = add_external_initializers_from_files_in_memory = add_initializer
