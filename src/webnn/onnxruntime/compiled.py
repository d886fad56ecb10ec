"""Sessions that webnn runs: a `webnn.Model` that takes what ONNX Runtime takes, and raises what it raises."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from random import Random
from typing import Any

import numpy as np

from webnn.api.context import MLContext
from webnn.api.model import Model, load
from webnn.errors import BadFeedError, BadIndexError, InternalError, NotSupportedError, OperationError
from webnn.importers import Origin
from webnn.importers.hidden import ENTROPY
from webnn.ir import Array
from webnn.onnxruntime import errors, installed
from webnn.onnxruntime.description import Description
from webnn.onnxruntime.options import RunOptions, SessionOptions
from webnn.onnxruntime.providers import CPU, Choices
from webnn.onnxruntime.values import unwrapped
from webnn.runtime import cache
from webnn.runtime.executable import CpuExecutable
from webnn.stopping import Stop, Stopped

_seed: int | None = None


def set_seed(seed: int) -> None:
    """Makes the random nodes of later sessions repeat their numbers, whenever a session starts with this seed."""
    global _seed
    _seed = int(seed)
    installed.setting("set_seed")(_seed)


class Compiled:
    def __init__(self, source: str | bytes, options: SessionOptions, context: MLContext, provider: str) -> None:
        self._source, self._keeps_memory = source, options.enable_cpu_mem_arena
        self._random = None if _seed is None else Random(_seed)
        self._pinned = self._pinned_sizes(options) if options._sizes_by_name or options._sizes_by_denotation else {}
        self.providers: Choices = {provider: {}, CPU: {}}
        self.model = self._load(context)
        self.description = self._describe()
        self._output_names = [arg.name for arg in self.description.outputs]

    def run(
        self, output_names: Sequence[str] | None, feeds: Mapping[str, Any], options: RunOptions | None
    ) -> list[Array]:
        wanted = None
        if output_names and output_names != self._output_names:
            wanted = self._known(output_names)
        try:
            if options is None and self._keeps_memory and self._random is None:
                results = self._run(feeds, wanted)
            else:
                results = self._run_with_options(feeds, wanted, options)
        except (NotSupportedError, InternalError) as error:
            raise errors.NotImplemented.because(error) from error
        except BadIndexError as error:
            raise errors.InvalidArgument.because(error) from error
        except OperationError as error:
            raise errors.Fail.because(error) from error
        return [results[name] for name in wanted or self._output_names]

    def files_are_unchanged(self) -> bool:
        loaded = self.model.origin
        companions = loaded.companion_digests()
        try:
            present = Origin(self._source)
        except OSError:
            return False
        return present.digest == loaded.digest and present.companion_digests(companions) == companions

    def _load(self, context: MLContext) -> Model:
        try:
            return load(self._source, context, dimensions=self._pinned)
        except (NotSupportedError, InternalError) as error:
            raise errors.NotImplemented.because(error) from error
        except (OperationError, TypeError, OSError) as error:
            from webnn.onnxruntime.header import read_header

            read_header(self._source)  # Raises if the file is missing, or is no ONNX model at all.
            raise (errors.InvalidGraph if isinstance(error, OperationError) else errors.Fail).because(error) from error

    def _pinned_sizes(self, options: SessionOptions) -> dict[str, int]:
        from webnn.onnxruntime.header import pinned_sizes

        return pinned_sizes(self._source, options)

    def _describe(self) -> Description:
        key = "session", self.model.origin.digest, sorted(self._pinned.items())
        description: Description | None = cache.load(key)
        if description is None:
            from webnn.onnxruntime.header import describe

            cache.store(key, description := describe(self.model, self._pinned))
        return description

    def _known(self, output_names: Sequence[str]) -> list[str]:
        for name in (names := list(output_names)):
            if name not in self.model.signature.outputs:
                advice = f"the outputs are {', '.join(self.model.signature.outputs)}"
                raise errors.InvalidArgument.because(f"there is no output named {name!r}; {advice}")
        return names

    def _run_with_options(
        self, feeds: Mapping[str, Any], wanted: list[str] | None, options: RunOptions | None
    ) -> dict[str, Array]:
        if options is not None and options._has_adapters:
            raise NotSupportedError("webnn cannot apply a LoraAdapter")
        gives_back = (options is not None and options._shrinks_arena()) or not self._keeps_memory
        token = ENTROPY.set(self._random.randbytes if self._random else ENTROPY.get())
        try:
            if options is None:
                return self._run(feeds, wanted)
            return Stop(is_requested=lambda: options.terminate).run(partial(self._run, feeds, wanted))
        except Stopped:
            raise errors.Fail.because("Exiting due to terminate flag being set to true.") from None
        finally:
            ENTROPY.reset(token)
            for executable in self.model.executables if gives_back else ():
                if isinstance(executable, CpuExecutable):
                    executable.release_memory()

    def _run(self, feeds: Mapping[str, Any], wanted: list[str] | None) -> dict[str, Array]:
        try:
            return self.model.run(feeds, wanted)
        except TypeError:
            return self._run_leniently(feeds, wanted)

    def _run_leniently(self, given: Mapping[str, Any], wanted: list[str] | None) -> dict[str, Array]:
        """For inputs that the model refused: ONNX Runtime checks less, and programs have come to rely on that."""
        feeds = {name: unwrapped(value) for name, value in given.items() if value is not None}
        if missing := [
            name for name in self.model.signature.inputs if name not in feeds and not self._is_optional(name)
        ]:
            raise ValueError(f"Required inputs ({missing}) are missing from input feed ({list(feeds)}).")
        for name, type in self.model.signature.inputs.items():
            if isinstance(feeds.get(name), list) and name not in self.model.input_ports:
                with suppress(TypeError, ValueError, OverflowError):
                    feeds[name] = np.array(feeds[name], type.dtype.numpy)
            if type.rank == 0 and isinstance(array := feeds.get(name), np.ndarray):
                if array.size != 1:
                    raise NotSupportedError(f'the file says that "{name}" is a scalar, but it is fed {array.shape}')
                feeds[name] = array.reshape(())
        try:
            return self.model.run(feeds, wanted)
        except BadFeedError as error:
            raise errors.InvalidArgument.because(error) from None
        except TypeError as error:
            raise errors.Fail.because(error) from None

    def _is_optional(self, name: str) -> bool:
        return name in self.model.input_ports and self.model.input_ports[name].optional
