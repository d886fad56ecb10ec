"""`InferenceSession`, which chooses who runs a model: webnn if it can, and otherwise ONNX Runtime."""

from __future__ import annotations

import copy
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from webnn.api.context import create_context
from webnn.backends import BackendName
from webnn.concurrency import COMPILING
from webnn.errors import FallbackWarning, NotSupportedError, warn_caller
from webnn.ir import Array
from webnn.onnxruntime import errors, installed
from webnn.onnxruntime.binding import IOBinding
from webnn.onnxruntime.compiled import Compiled
from webnn.onnxruntime.description import ModelMetadata, NodeArg
from webnn.onnxruntime.handover import HandedOver
from webnn.onnxruntime.options import RunOptions, SessionOptions
from webnn.onnxruntime.providers import (
    BACKENDS,
    CPU,
    Choices,
    ProviderOptions,
    Providers,
    as_choices,
    devices_of,
    get_available_providers,
)
from webnn.onnxruntime.values import OrtValue, as_value, unwrapped


class InferenceSession:
    """Compiles an ONNX model. `model` is the `webnn.Model` inside, or None if ONNX Runtime itself runs the model."""

    _engine: Compiled | HandedOver

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Providers = None,
        provider_options: ProviderOptions = None,
        **keywords: Any,
    ) -> None:
        if not isinstance(path_or_bytes, str | bytes | os.PathLike):
            raise TypeError(f"Unable to load from type '{type(path_or_bytes)}'; give a path or bytes")
        if not isinstance(sess_options, SessionOptions | None):
            raise TypeError(f"sess_options must be a webnn.onnxruntime.SessionOptions, not {type(sess_options)}")
        self._source = path_or_bytes if isinstance(path_or_bytes, bytes) else os.path.abspath(path_or_bytes)
        # Other people's code reads these, and the private names that `_use` sets.
        self._model_path = None if isinstance(path_or_bytes, bytes) else os.fspath(path_or_bytes)
        self._model_bytes = path_or_bytes if isinstance(path_or_bytes, bytes) else None
        self._sess_options = sess_options or SessionOptions()
        self._enable_fallback = int(keywords.get("enable_fallback", 1)) == 1
        self._keywords = keywords
        try:
            choices = as_choices(providers, provider_options)
        except ValueError as error:  # ONNX Runtime goes on too, so programs have such slips.
            if not self._may_fall_back:
                raise
            warn_caller(f"{error}, so the model runs on the CPU", FallbackWarning)
            choices = {}
        self._use(self._on_a_device(choices) or self._on_the_cpu())

    def get_inputs(self) -> list[NodeArg]:
        return self._inputs_meta

    def get_outputs(self) -> list[NodeArg]:
        return self._outputs_meta

    def get_overridable_initializers(self) -> list[NodeArg]:
        return self._overridable_initializers

    def get_modelmeta(self) -> ModelMetadata:
        return copy.deepcopy(self._model_meta)

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return list(self._engine.providers)

    def get_provider_options(self) -> Choices:
        return self._engine.providers

    def set_providers(self, providers: Providers = None, provider_options: ProviderOptions = None) -> None:
        if engine := self._on_a_device(as_choices(providers, provider_options)):
            self._use(engine)
        elif devices_of(self._engine.providers):
            self._use(self._on_the_cpu())

    def disable_fallback(self) -> None:
        """From here on, it is an error to hand the model over, or to use the CPU in place of a device."""
        self._enable_fallback = False
        if isinstance(self._engine, HandedOver):
            self._engine.disable_fallback()

    def enable_fallback(self) -> None:
        self._enable_fallback = True
        if isinstance(self._engine, HandedOver):
            self._engine.enable_fallback()

    def end_profiling(self) -> str:
        """The name of the profile's file, which is empty if there is none."""
        return str(self._engine.end_profiling()) if isinstance(self._engine, HandedOver) else ""

    def get_profiling_start_time_ns(self) -> int:
        return int(self._engine.get_profiling_start_time_ns()) if isinstance(self._engine, HandedOver) else 0

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Any]:
        """Gives the outputs named, or all of them, in order."""
        if isinstance(output_names, str):
            raise TypeError(f'output_names must be a list, such as ["{output_names}"]')
        engine = self._engine
        try:
            return engine.run(output_names, input_feed, run_options)
        except errors.NotImplemented as refusal:  # Some models are compiled only once their inputs are known.
            with COMPILING:
                if self._engine is engine:
                    if isinstance(engine, HandedOver) or not engine.files_are_unchanged():
                        raise
                    self._use(self._hand_over(refusal))
        return self._engine.run(output_names, input_feed, run_options)

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        if isinstance(self._engine, HandedOver):
            return list(self._engine.run_with_ort_values(output_names, input_dict_ort_values, run_options))
        feeds = {name: unwrapped(value) for name, value in input_dict_ort_values.items()}
        return list(map(as_value, self.run(output_names, feeds, run_options)))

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
        if type(iobinding) is IOBinding and iobinding._session is self:
            iobinding._run(run_options)
        elif type(iobinding) is not IOBinding and isinstance(self._engine, HandedOver):
            self._engine.run_with_iobinding(iobinding, run_options)
        else:
            raise ValueError("IOBinding must be used with the session that created it.")

    def __getattr__(self, name: str) -> Any:
        """A session that ONNX Runtime runs has all of its members."""
        if isinstance(engine := vars(self).get("_engine"), HandedOver) and not name.startswith("__"):
            return getattr(engine, name)
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def _use(self, engine: Compiled | HandedOver) -> None:
        self._engine, self.model, description = engine, engine.model, engine.description
        self._inputs_meta, self._outputs_meta = description.inputs, description.outputs
        self._overridable_initializers, self._model_meta = description.overridable, description.metadata
        self._providers, self._provider_options = list(engine.providers), engine.providers

    @property
    def _may_fall_back(self) -> bool:
        return self._enable_fallback and self._sess_options._entries.get("session.disable_cpu_ep_fallback") != "1"

    def _on_a_device(self, choices: Choices) -> Compiled | HandedOver | None:
        """None if the CPU is to run the model, which is never in silence if a device was asked for."""
        wanted = devices_of(choices)
        if not wanted and not self._sess_options.has_providers():
            return None
        engine = self._on_a_provider(choices) or self._on_a_backend(choices)
        chosen = devices_of(engine.providers)[0] if engine else CPU
        if missing := wanted[: wanted.index(chosen)] if chosen in wanted else wanted:
            problem = f"{', '.join(missing)} is not installed, or could not start"
            if not engine and not self._may_fall_back:
                raise errors.EPFail.because(f"{problem}, and falling back to the CPU is forbidden")
            warn_caller(f"{problem}, so the model runs on {chosen if engine else 'the CPU'}", FallbackWarning)
        return engine

    def _on_a_provider(self, choices: Choices) -> HandedOver | None:
        """Only ONNX Runtime knows the options of its providers, and the memory of their devices."""
        available = get_available_providers()
        offered = {name: options for name, options in choices.items() if name in available}
        if not devices_of(offered) and not self._sess_options.has_providers():
            return None
        if not installed.runtime():
            raise errors.EPFail.because("providers in SessionOptions need ONNX Runtime; run: pip install onnxruntime")
        engine = self._start_onnx_runtime(offered)
        return engine if devices_of(engine.providers) else None

    def _on_a_backend(self, choices: Choices) -> Compiled | None:
        for provider in filter(BACKENDS.__contains__, devices_of(choices)):
            with suppress(NotSupportedError, errors.Status):
                engine = self._compile(BACKENDS[provider], provider)
                if unused := ", ".join(map(str, choices[provider])):
                    warn_caller(f"the {BACKENDS[provider]} back end does not use the options {unused}", UserWarning)
                return engine
        return None

    def _on_the_cpu(self) -> Compiled | HandedOver:
        options = self._sess_options
        if options.enable_profiling and self._may_fall_back and installed.runtime():
            return self._hand_over(errors.NotImplemented.because("webnn writes no file for enable_profiling"))
        try:
            engine = self._compile("cpu", CPU)
        except errors.NoSuchFile:
            raise
        except errors.Status as refusal:
            return self._hand_over(refusal)
        if options.enable_profiling:
            warn_caller("webnn writes no file for enable_profiling; run `webnn profile MODEL`", UserWarning)
        if options.optimized_model_filepath and installed.runtime():
            self._start_onnx_runtime({CPU: {}})  # It writes the file as it starts.
        elif options.optimized_model_filepath:
            warn_caller("webnn writes no file for optimized_model_filepath; it caches compiled models", UserWarning)
        return engine

    def _compile(self, backend: BackendName, provider: str) -> Compiled:
        options = self._sess_options
        options._check_honoured()
        if self._keywords.get("read_config_from_model", os.environ.get("ORT_LOAD_CONFIG_FROM_MODEL")) in (1, "1"):
            raise errors.NotImplemented.because("webnn cannot honour read_config_from_model; give SessionOptions")
        threads = max(options.intra_op_num_threads, 0) or None
        context = create_context(backend, threads=threads, fallback=backend == "cpu" or self._may_fall_back)
        return Compiled(self._source, options, context, provider)

    def _hand_over(self, refusal: errors.Status) -> HandedOver:
        """Raises `refusal`, with what stands in the way, unless ONNX Runtime takes the model."""
        if not self._may_fall_back:
            raise refusal.adding("Handing the model to ONNX Runtime is forbidden by the session's options.")
        if not installed.runtime():
            raise refusal.adding("With ONNX Runtime installed (pip install onnxruntime), it would be given the model.")
        try:
            engine = self._start_onnx_runtime({CPU: {}})
        except (errors.Status, RuntimeError) as error:
            raise refusal.adding(f"ONNX Runtime cannot load the model either: {error}") from None
        warn_caller(f"webnn hands {self._model_path or 'a model'} to ONNX Runtime: {refusal.cause}", FallbackWarning)
        return engine

    def _start_onnx_runtime(self, choices: Choices) -> HandedOver:
        keywords = self._keywords | {"enable_fallback": self._enable_fallback}
        return HandedOver(self._source, self._sess_options, choices, keywords)
