"""Make the models that benchmarks/clients.py reads, unless they are there.

The text and speech models are published ones. Those of insightface, rembg and ultralytics are published outside the
Hugging Face hub, so networks of the same kinds stand in for them, with seeded random weights.
"""

import os
import shutil
import warnings
from functools import partial
from pathlib import Path

import torch
from clients import ENCODER, MODELS, photograph
from huggingface_hub import hf_hub_download, snapshot_download
from torch import Tensor, nn
from torch.nn import functional


def minilm(folder: Path) -> None:
    published = snapshot_download(ENCODER, allow_patterns=["*.json", "*.txt", "onnx/model.onnx"])
    shutil.copytree(published, folder, dirs_exist_ok=True)
    (folder / "onnx" / "model.onnx").rename(folder / "model.onnx")


def piper(folder: Path) -> None:
    for suffix in ".onnx", ".onnx.json":
        published = hf_hub_download("rhasspy/piper-voices", f"en/en_US/ljspeech/medium/en_US-ljspeech-medium{suffix}")
        shutil.copy(published, folder / f"model{suffix}")


def with_optimum(repository: str, task: str, folder: Path) -> None:
    from optimum.exporters.onnx import main_export

    main_export(repository, folder, task, library_name="transformers", do_validation=False)


def unit(inputs: int, outputs: int, window: int = 3, stride: int = 1, groups: int = 1, dilation: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, window, stride, window // 2 * dilation, dilation, groups)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())


def separable(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(unit(inputs, inputs, stride=stride, groups=inputs), unit(inputs, outputs, window=1))


class Scrfd(nn.Module):
    """SCRFD-500M: a MobileNet, a feature pyramid, and each anchor's score, box and five points."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(unit(3, 16, stride=2), separable(16, 16), separable(16, 40, 2), separable(40, 40))
        self.stages = nn.ModuleList(
            nn.Sequential(separable(inputs, width, 2), *(separable(width, width) for _ in range(depth - 1)))
            for inputs, width, depth in [(40, 72, 3), (72, 152, 2), (152, 288, 6)]
        )
        self.laterals = nn.ModuleList(nn.Conv2d(width, 16, 1) for width in (72, 152, 288))
        self.towers = nn.ModuleList(
            nn.Sequential(nn.Conv2d(16, 16, 3, padding=1), separable(16, 64), separable(64, 64)) for _ in range(3)
        )
        self.heads = nn.ModuleList(
            nn.Sequential(nn.Conv2d(64, 2 * count, 3, padding=1), nn.BatchNorm2d(2 * count)) for count in (1, 4, 10)
        )
        nn.init.constant_(self.heads[0][1].bias, -3)  # Few anchors hold a face.
        nn.init.constant_(self.heads[1][1].bias, 5)  # Boxes have an area.

    def forward(self, x: Tensor) -> list[Tensor]:
        x, levels = self.stem(x), []
        for stage, lateral in zip(self.stages, self.laterals):
            x = stage(x)
            levels.append(lateral(x))
        for at in 1, 0:
            levels[at] = levels[at] + functional.interpolate(levels[at + 1], size=levels[at].shape[2:])
        features = [tower(level) for tower, level in zip(self.towers, levels)]
        rows = [
            head(feature).permute(0, 2, 3, 1).reshape(-1, count)
            for head, count in zip(self.heads, (1, 4, 10))
            for feature in features
        ]
        return [*map(torch.sigmoid, rows[:3]), *rows[3:]]


class ArcFaceBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        first = nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.PReLU(outputs)
        second = nn.Conv2d(outputs, outputs, 3, stride, padding=1), nn.BatchNorm2d(outputs)
        self.body = nn.Sequential(nn.BatchNorm2d(inputs), *first, *second)
        self.shortcut = nn.Conv2d(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.body(x) + self.shortcut(x)


def arcface() -> nn.Module:
    """IResNet-18."""
    layers = [nn.Conv2d(3, 64, 3, padding=1), nn.BatchNorm2d(64), nn.PReLU(64)]
    for inputs, outputs in (64, 64), (64, 128), (128, 256), (256, 512):
        layers += [ArcFaceBlock(inputs, outputs, stride=2), ArcFaceBlock(outputs, outputs, stride=1)]
    return nn.Sequential(*layers, nn.BatchNorm2d(512), nn.Flatten(), nn.Linear(512 * 7 * 7, 512))


def resized(x: Tensor, like: Tensor) -> Tensor:
    return functional.interpolate(x, like.shape[2:], mode="bilinear")


def climb(x: Tensor, down: nn.ModuleList, bottom: nn.Module, up: nn.ModuleList, pools: int) -> list[Tensor]:
    """The results of a U's bottom and of each step up. The first `pools` steps down end by halving the picture."""
    skips = []
    for depth, layer in enumerate(down):
        skips.append(x := layer(x))
        if depth < pools:
            x = functional.max_pool2d(x, 2, ceil_mode=True)
    results = [bottom(x)]
    for layer, skip in zip(up, reversed(skips)):
        x = results[-1] if results[-1].shape == skip.shape else resized(results[-1], skip)
        results.append(layer(torch.cat([x, skip], 1)))
    return results


class ResidualU(nn.Module):
    def __init__(self, inputs: int, height: int, dilated: bool = False) -> None:
        super().__init__()
        dilations = [2**depth for depth in range(height)] if dilated else [1] * (height - 1) + [2]
        self.pools, self.entry = 0 if dilated else height - 2, unit(inputs, 64)
        self.down = nn.ModuleList(unit(16 if at else 64, 16, dilation=dilations[at]) for at in range(height - 1))
        self.bottom = unit(16, 16, dilation=dilations[-1])
        self.up = nn.ModuleList(unit(32, 16 if at else 64, dilation=dilations[at]) for at in range(height - 1)[::-1])

    def forward(self, x: Tensor) -> Tensor:
        x = self.entry(x)
        return x + climb(x, self.down, self.bottom, self.up, self.pools)[-1]


class U2NetP(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        stages = [(7, False), (6, False), (5, False), (4, False), (4, True)]
        self.down = nn.ModuleList(ResidualU(64 if at else 3, *stage) for at, stage in enumerate(stages))
        self.bottom = ResidualU(64, 4, dilated=True)
        self.up = nn.ModuleList(ResidualU(128, *stage) for stage in reversed(stages))
        self.sides = nn.ModuleList(nn.Conv2d(64, 1, 3, padding=1) for _ in range(6))
        self.fuse = nn.Conv2d(6, 1, 1)

    def forward(self, x: Tensor) -> Tensor:
        levels = climb(x, self.down, self.bottom, self.up, pools=5)
        return self.fuse(torch.cat([resized(side(level), x) for side, level in zip(self.sides, levels)], 1)).sigmoid()


def picture(size: int) -> Tensor:
    """The photograph, between 0 and 1."""
    return functional.interpolate(torch.from_numpy(photograph()).permute(2, 0, 1)[None] / 255, size, mode="area")


def normalise(network: nn.Module, example: Tensor) -> None:
    """Gives the batch norms the example's statistics, without which a deep random network forgets its input.

    Most units are then kept above zero, without which it magnifies each rounding error as no trained one does.
    """
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1
            if not layer.bias.any():
                nn.init.ones_(layer.bias)
    with torch.no_grad():
        network.train()(example)
    network.eval()


def export(network: nn.Module, example: Tensor, path: Path, free_axes: dict[int, str]) -> None:
    normalise(network, example)
    torch.onnx.export(
        network, (example,), path, input_names=["x"], dynamic_axes={"x": free_axes}, opset_version=11, dynamo=False
    )


def faces(folder: Path) -> None:
    export(Scrfd(), picture(640) * 2 - 1, folder / "detector.onnx", {2: "?", 3: "?"})
    export(arcface(), picture(112) * 2 - 1, folder / "recogniser.onnx", {0: "None"})


def u2netp(folder: Path) -> None:
    export(U2NetP(), picture(320) * 4.4 - 2, folder / "model.onnx", {})


def yolo(folder: Path) -> None:
    """YOLO26n, which the library builds and exports itself. It needs no suppression of boxes, and so no torchvision."""
    from ultralytics import YOLO

    model = YOLO("yolo26n.yaml")
    normalise(model.model, picture(640).flip(1))
    for head in model.model.model[-1].one2one_cv3:
        nn.init.constant_(head[-1].bias, -4)
    model.model.pt_path = str(folder / "model.pt")  # The export goes beside it.
    model.export(format="onnx", simplify=False, nms=False, device="cpu")


MAKERS = {
    "faces": faces,
    "gpt2": partial(with_optimum, "distilbert/distilgpt2", "text-generation-with-past"),
    "minilm": minilm,
    "piper": piper,
    "reranker": partial(with_optimum, "cross-encoder/ms-marco-MiniLM-L6-v2", "text-classification"),
    "t5": partial(with_optimum, "google-t5/t5-small", "text2text-generation-with-past"),
    "u2netp": u2netp,
    "yolo": yolo,
}


def main() -> None:
    warnings.simplefilter("ignore")  # Tracing warns of every shape that it takes as fixed.
    for name, make in MAKERS.items():
        if not (MODELS / name).exists():
            (draft := MODELS / f"{name}.draft").mkdir(parents=True, exist_ok=True)
            torch.manual_seed(0)
            make(draft)
            os.rename(draft, MODELS / name)


if __name__ == "__main__":
    main()
