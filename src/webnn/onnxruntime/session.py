"""`InferenceSession`: a `webnn.Model`, with ONNX Runtime's manners."""

from __future__ import annotations

import os
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from webnn.api.context import create_context
from webnn.api.model import Model, load
from webnn.errors import BadFeedError, BadIndexError, NotSupportedError, OperationError
from webnn.importers import ModelSource
from webnn.ir import Array
from webnn.onnxruntime import errors
from webnn.onnxruntime.binding import IOBinding
from webnn.onnxruntime.description import Description, ModelMetadata, NodeArg
from webnn.onnxruntime.options import RunOptions, SessionOptions
from webnn.onnxruntime.providers import CPU, ProviderOptions, Providers, check_providers
from webnn.onnxruntime.values import OrtValue
from webnn.runtime import cache
from webnn.runtime.executable import CpuExecutable
from webnn.stopping import Stop, Stopped

_FILES_NOT_WRITTEN = {
    "optimized_model_filepath": "compiled models are cached by themselves",
    "enable_profiling": "run `webnn profile MODEL`",
}


class InferenceSession:
    """Compiles an ONNX model for the CPU. `model` is the `webnn.Model` inside."""

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Providers = None,
        provider_options: ProviderOptions = None,
        **optimizer_settings: object,
    ) -> None:
        if not isinstance(path_or_bytes, str | bytes | os.PathLike):
            raise TypeError(f"Unable to load from type '{type(path_or_bytes)}'; give a path or bytes")
        self._source = path_or_bytes if isinstance(path_or_bytes, bytes) else os.path.abspath(path_or_bytes)
        self._options = options = sess_options or SessionOptions()
        check_providers(providers, provider_options, options)
        options._check_entries()
        if optimizer_settings.get("read_config_from_model") in (1, "1"):
            raise errors.NotImplemented.because("webnn cannot honour read_config_from_model; give SessionOptions")
        self._keeps_memory = options.enable_cpu_mem_arena
        for option, advice in _FILES_NOT_WRITTEN.items():
            if getattr(options, option):
                warnings.warn(f"webnn writes no file for {option}; {advice}", stacklevel=2)

        self._pinned = self._pinned_sizes() if options._sizes_by_name or options._sizes_by_denotation else {}
        self._context = create_context(threads=max(options.intra_op_num_threads, 0) or None)
        self.model = self._load(self._source)
        self._description = self._describe()
        self._output_names = [arg.name for arg in self.get_outputs()]

    def get_inputs(self) -> list[NodeArg]:
        return self._description.inputs

    def get_outputs(self) -> list[NodeArg]:
        return self._description.outputs

    def get_overridable_initializers(self) -> list[NodeArg]:
        return self._description.overridable

    def get_modelmeta(self) -> ModelMetadata:
        return self._description.metadata

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_providers(self) -> list[str]:
        return [CPU]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {CPU: {}}

    def set_providers(self, providers: Providers = None, provider_options: ProviderOptions = None) -> None:
        check_providers(providers, provider_options, self._options)

    def disable_fallback(self) -> None:
        """A session never changes its provider."""

    enable_fallback = disable_fallback

    def end_profiling(self) -> str:
        """The name of the profile's file, which is empty because there is none."""
        return ""

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Array]:
        """Gives the outputs named, or all of them, in order."""
        if isinstance(output_names, str):
            raise TypeError(f'output_names must be a list, such as ["{output_names}"]')
        wanted = None
        if output_names and output_names != self._output_names:
            wanted = self._known(output_names)
        try:
            if run_options is None and self._keeps_memory:
                results = self._run(input_feed, wanted)
            else:
                results = self._run_with_options(input_feed, wanted, run_options or RunOptions())
        except NotSupportedError as error:
            raise errors.NotImplemented.because(error) from error
        except BadIndexError as error:
            raise errors.InvalidArgument.because(error) from error
        except OperationError as error:
            raise errors.Fail.because(error) from error
        return [results[name] for name in wanted or self._output_names]

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        feeds = {name: value.numpy() for name, value in input_dict_ort_values.items()}
        return list(map(OrtValue, self.run(output_names, feeds, run_options)))

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Array], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Runs on another thread, which calls `callback(outputs, user_data, error)`. The error is "" if all is well."""

        def work(feeds: Mapping[str, Any]) -> None:
            try:
                results, failure = self.run(output_names, feeds, run_options), ""
            except Exception as error:
                results, failure = [], str(error)
            callback(results, user_data, failure)

        threading.Thread(target=work, args=[dict(input_feed)]).start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        if iobinding._session is not self:
            raise ValueError("IOBinding must be used with the session that created it.")
        iobinding._run(run_options)

    def _load(self, source: ModelSource) -> Model:
        try:
            return load(source, self._context, dimensions=self._pinned)
        except NotSupportedError as error:
            raise errors.NotImplemented.because(error) from error
        except (OperationError, TypeError, OSError) as error:
            from webnn.onnxruntime.header import read_header

            read_header(self._source)  # Raises if the file is missing, or is no model at all.
            raise (errors.InvalidGraph if isinstance(error, OperationError) else errors.Fail).because(error) from error

    def _pinned_sizes(self) -> dict[str, int]:
        from webnn.onnxruntime.header import pinned_sizes

        return pinned_sizes(self._source, self._options)

    def _describe(self) -> Description:
        key = "session", self.model.origin.digest, sorted(self._pinned.items())
        description: Description | None = cache.load(key)
        if description is None:
            from webnn.onnxruntime.header import describe

            cache.store(key, description := describe(self.model.origin.content(), self.model.signature, self._pinned))
        return description

    def _known(self, output_names: Sequence[str]) -> list[str]:
        for name in (names := list(output_names)):
            if name not in self.model.signature.outputs:
                advice = f"the outputs are {', '.join(self.model.signature.outputs)}"
                raise errors.InvalidArgument.because(f"there is no output named {name!r}; {advice}")
        return names

    def _run_with_options(
        self, feeds: Mapping[str, Any], wanted: list[str] | None, options: RunOptions
    ) -> dict[str, Array]:
        gives_back = options._shrinks_arena() or not self._keeps_memory
        try:
            return Stop(is_requested=lambda: options.terminate).run(partial(self._run, feeds, wanted))
        except Stopped:
            raise errors.Fail.because("Exiting due to terminate flag being set to true.") from None
        finally:
            if gives_back:
                for executable in self.model.executables:
                    assert isinstance(executable, CpuExecutable)
                    executable.release_memory()

    def _run(self, feeds: Mapping[str, Any], wanted: list[str] | None) -> dict[str, Array]:
        try:
            return self.model.run(feeds, wanted)
        except TypeError:
            return self._run_leniently(feeds, wanted)

    def _run_leniently(self, given: Mapping[str, Any], wanted: list[str] | None) -> dict[str, Array]:
        """For inputs that the model refused: ONNX Runtime checks less, and programs have come to rely on that."""
        feeds = {name: _unwrapped(value) for name, value in given.items() if value is not None}
        if missing := [name for name in self.model.signature.inputs if name not in feeds]:
            raise ValueError(f"Required inputs ({missing}) are missing from input feed ({list(feeds)}).")
        for name, type in self.model.signature.inputs.items():
            if type.rank == 0 and isinstance(feeds[name], np.ndarray) and feeds[name].size == 1:
                feeds[name] = feeds[name].reshape(())
        try:
            return self.model.run(feeds, wanted)
        except BadFeedError as error:
            raise errors.InvalidArgument.because(error) from None
        except TypeError as error:
            raise errors.Fail.because(error) from None


def _unwrapped(value: Any) -> Any:
    return value.numpy() if isinstance(value, OrtValue) else value
