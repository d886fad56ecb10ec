"""A decoder's files, read in the form that generating needs. Each form has its own entry in the cache."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from dataclasses import replace
from typing import Literal

import numpy as np

from webnn.errors import within_resources
from webnn.importers import ImportedModel, Origin, language
from webnn.importers.language import Form
from webnn.importers.repository import Repository

Weights = Literal["int8", "int4"]


class DecoderOrigin(Origin):
    def __init__(self, source: Repository, weights: Weights | None) -> None:
        super().__init__(source)
        self.weights, self.form = weights, Form()
        with source.fetch().open("rb") as file:
            start = np.frombuffer(file.read(4), np.uint8)
        self.is_gguf = language.is_gguf(self._name, start)
        self.is_checkpoint = language.is_checkpoint(self._name, start)
        self.file_digest = f"{super().digest}"

    def in_form(self, form: Form) -> DecoderOrigin:
        """It shares the files as they were when this was made."""
        other = copy.copy(self)
        other.form = form
        return other

    @property
    def digest(self) -> str:
        """The usual form of a checkpoint is what `webnn.load` gives, so they share their entry."""
        is_usual = self.is_checkpoint and self.form == Form() and not self.weights
        return self.file_digest if is_usual else f"{self.file_digest} {self.form} {self.weights}"

    def read(self, sizes: Mapping[str, int] | None = None) -> ImportedModel:
        from webnn.generation.adapting import adapted, make_caches_whole  # A warm start does not load the operators.

        @within_resources("reading the model")
        def read_files() -> ImportedModel:
            if self.is_checkpoint:
                form = replace(self.form, has_narrow_cache=self.weights is not None)
                return language.read(self._name, self.content(), self._companion, sizes, form=form)
            from webnn.importers import onnx

            return onnx.read(self._name, self.content(), self._companion, sizes, edit=make_caches_whole)

        return adapted(read_files, self.form, self.weights)
