"""Turn published PyTorch weights into ONNX files, by each of the routes that people use."""

import shutil
import tempfile
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
import transformers
from torch.export import Dim


class OneOutput(torch.nn.Module):
    """A Transformers model that returns just one field of its result."""

    def __init__(self, model: torch.nn.Module, field: str) -> None:
        super().__init__()
        self.model, self.field = model, field

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.model(*inputs)[self.field]


def save(target: Path, module: torch.nn.Module, examples: dict[str, torch.Tensor], **options: Any) -> None:
    names = {"input_names": list(examples), "output_names": ["output"]}
    torch.onnx.export(
        module.eval(), (*examples.values(),), target, external_data=False, verbose=False, **names, **options
    )


def timm_classifier(target: Path, name: str, any_size: bool = False) -> None:
    """By the TorchScript exporter."""
    import timm

    axes = {"image": {0: "batch", 2: "height", 3: "width"}} if any_size else None
    model = timm.create_model(name, pretrained=True)
    save(target, model, {"image": torch.zeros(1, 3, 224, 224)}, dynamo=False, dynamic_axes=axes)


def image_classifier(target: Path, repository: str) -> None:
    model = transformers.AutoModelForImageClassification.from_pretrained(repository)
    save(target, OneOutput(model, "logits"), {"image": torch.zeros(1, 3, 224, 224)})


def vision_transformer(target: Path, repository: str) -> None:
    model = OneOutput(transformers.AutoModel.from_pretrained(repository), "last_hidden_state")
    save(target, model, {"image": torch.zeros(2, 3, 224, 224)}, dynamic_shapes=(({0: Dim("batch")},),))


def text_classifier(target: Path, repository: str) -> None:
    model = OneOutput(transformers.AutoModelForSequenceClassification.from_pretrained(repository), "logits")
    examples = {name: torch.ones(2, 9, dtype=torch.int64) for name in ("input_ids", "attention_mask")}
    axes = {0: Dim("batch"), 1: Dim("length", max=512)}
    save(target, model, examples, dynamic_shapes=((axes, axes),))


def whisper_encoder(target: Path, repository: str) -> None:
    encoder = transformers.WhisperModel.from_pretrained(repository).encoder
    save(target, OneOutput(encoder, "last_hidden_state"), {"mel": torch.zeros(1, 80, 3000)})


def with_optimum(target: Path, repository: str, task: str, part: str) -> None:
    """One of the files that `optimum-cli export onnx` writes."""
    shutil.copyfile(Path(_optimum_export(repository, task).name, f"{part}.onnx"), target)


@lru_cache(maxsize=1)
def _optimum_export(repository: str, task: str) -> tempfile.TemporaryDirectory[str]:
    from optimum.exporters.onnx import main_export

    folder = tempfile.TemporaryDirectory()
    main_export(repository, folder.name, task, do_validation=False)
    return folder
