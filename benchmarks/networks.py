"""The networks of the tuning and held-out sets. Their weights are random, so nothing is downloaded."""

from collections.abc import Callable
from pathlib import Path

import torch
import transformers as hf
from engines import Arrays
from exports import save
from torch import Tensor, nn
from torch.nn import functional
from workloads import VOCABULARY


class FirstOutput(nn.Module):
    """A Transformers model that takes its inputs by position, and returns only its main result."""

    def __init__(self, model: nn.Module, *keywords: str) -> None:
        super().__init__()
        self.model, self.keywords = model, keywords

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.model(**dict(zip(self.keywords, inputs)))[0]


def image_classifier(config: hf.PretrainedConfig) -> nn.Module:
    config.num_labels = 1000
    return FirstOutput(hf.AutoModelForImageClassification.from_config(config), "pixel_values")


def text_model(kind: type[hf.PreTrainedModel], **sizes: object) -> nn.Module:
    config = kind.config_class(vocab_size=VOCABULARY, use_cache=False, **sizes)
    return FirstOutput(kind(config), "input_ids", "attention_mask")


def convolution(inputs: int, outputs: int, window: int = 3, stride: int = 1, activation: type = nn.SiLU) -> nn.Module:
    layer = nn.Conv2d(inputs, outputs, window, stride, window // 2, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs), activation())


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


class Appended(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([x, super().forward(x)], 1)


class CrossStage(nn.Module):
    """Half of the channels go through residual blocks, and every intermediate result is mixed back in."""

    def __init__(self, inputs: int, outputs: int, depth: int = 1) -> None:
        super().__init__()
        half = outputs // 2
        self.enter, self.leave = convolution(inputs, outputs, 1), convolution((2 + depth) * half, outputs, 1)
        self.blocks = nn.ModuleList(Residual(convolution(half, half), convolution(half, half)) for _ in range(depth))

    def forward(self, x: Tensor) -> Tensor:
        parts = list(self.enter(x).chunk(2, 1))
        for block in self.blocks:
            parts.append(block(parts[-1]))
        return self.leave(torch.cat(parts, 1))


class Detector(nn.Module):
    """In the manner of the smallest YOLO models: a pooling pyramid, a path up and down, and heads at three scales."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(convolution(3, 16, stride=2), convolution(16, 32, stride=2), CrossStage(32, 32))
        self.stages = nn.ModuleList(
            nn.Sequential(convolution(width, 2 * width, stride=2), CrossStage(2 * width, 2 * width, depth))
            for width, depth in [(32, 2), (64, 2), (128, 1)]
        )
        self.narrow, self.widen = convolution(256, 128, 1), convolution(512, 256, 1)
        self.up = nn.ModuleList([CrossStage(384, 128), CrossStage(192, 64)])
        self.shrink = nn.ModuleList(convolution(width, width, stride=2) for width in (64, 128))
        self.down = nn.ModuleList([CrossStage(192, 128), CrossStage(384, 256)])
        self.heads = nn.ModuleList(
            nn.Sequential(convolution(width, 96), convolution(96, 96), nn.Conv2d(96, 144, 1))
            for width in (64, 128, 256)
        )

    def forward(self, image: Tensor) -> Tensor:
        fine = self.stages[0](self.stem(image))
        middle = self.stages[1](fine)
        pyramid = [self.narrow(self.stages[2](middle))]
        for _ in range(3):
            pyramid.append(functional.max_pool2d(pyramid[-1], 5, 1, 2))
        coarse = self.widen(torch.cat(pyramid, 1))
        middle = self.up[0](torch.cat([functional.interpolate(coarse, scale_factor=2), middle], 1))
        fine = self.up[1](torch.cat([functional.interpolate(middle, scale_factor=2), fine], 1))
        middle = self.down[0](torch.cat([self.shrink[0](fine), middle], 1))
        coarse = self.down[1](torch.cat([self.shrink[1](middle), coarse], 1))
        found = torch.cat([head(x).flatten(2) for head, x in zip(self.heads, (fine, middle, coarse))], 2)
        bins, classes = found.split([64, 80], 1)
        sides = (bins.reshape(1, 4, 16, -1).softmax(2) * torch.linspace(0, 1, 16)[:, None]).sum(2)
        return torch.cat([sides, classes.sigmoid()], 1)


def unet() -> nn.Module:
    def twice(inputs: int, outputs: int) -> list[nn.Module]:
        return [convolution(width, outputs, activation=nn.ReLU) for width in (inputs, outputs)]

    def level(inputs: int, width: int) -> list[nn.Module]:
        if width == 512:
            return twice(inputs, width)
        below = Appended(nn.MaxPool2d(2), *level(width, 2 * width), nn.ConvTranspose2d(2 * width, width, 2, 2))
        return [*twice(inputs, width), below, *twice(2 * width, width)]

    return nn.Sequential(*level(3, 32), nn.Conv2d(32, 2, 1))


def densenet121() -> nn.Module:
    def activated(inputs: int, outputs: int, window: int) -> list[nn.Module]:
        return [nn.BatchNorm2d(inputs), nn.ReLU(), nn.Conv2d(inputs, outputs, window, padding=window // 2, bias=False)]

    layers, width = [convolution(3, 64, 7, 2, nn.ReLU), nn.MaxPool2d(3, 2, 1)], 64
    for stage, depth in enumerate([6, 12, 24, 16]):
        if stage:
            layers += [*activated(width, width // 2, 1), nn.AvgPool2d(2)]
            width //= 2
        for _ in range(depth):
            layers.append(Appended(*activated(width, 128, 1), *activated(128, 32, 3)))
            width += 32
    pooled = [nn.BatchNorm2d(width), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    return nn.Sequential(*layers, *pooled, nn.Linear(width, 1000))


def edsr() -> nn.Module:
    def plain(inputs: int = 64, outputs: int = 64) -> nn.Module:
        return nn.Conv2d(inputs, outputs, 3, padding=1)

    body = Residual(*(Residual(plain(), nn.ReLU(), plain()) for _ in range(16)), plain())
    return nn.Sequential(plain(inputs=3), body, plain(outputs=256), nn.PixelShuffle(2), plain(outputs=3))


class Tagger(nn.Module):
    """Scores some classes at each step of a sequence."""

    def __init__(self, layers: nn.RNNBase, classes: int) -> None:
        super().__init__()
        self.layers, self.head = layers, nn.Linear(layers.hidden_size * (1 + layers.bidirectional), classes)

    def forward(self, features: Tensor) -> Tensor:
        return self.head(self.layers(features)[0]).log_softmax(-1)


class Recommender(nn.Module):
    """In the manner of DLRM: the products of each pair of embeddings, between two perceptrons."""

    def __init__(self, fields: int = 26, width: int = 64) -> None:
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(VOCABULARY, width) for _ in range(fields))
        self.rows, self.columns = torch.tril_indices(fields + 1, fields + 1, -1)
        self.bottom = self._perceptron(13, 512, 256, width)
        self.top = nn.Sequential(self._perceptron(width + len(self.rows), 1024, 512, 256), nn.Linear(256, 1))

    @staticmethod
    def _perceptron(*widths: int) -> nn.Module:
        return nn.Sequential(*(nn.Sequential(nn.Linear(*pair), nn.ReLU()) for pair in zip(widths, widths[1:])))

    def forward(self, counts: Tensor, categories: Tensor) -> Tensor:
        dense = self.bottom(counts)
        vectors = torch.stack([dense, *(table(categories[:, field]) for field, table in enumerate(self.tables))], 1)
        pairs = (vectors @ vectors.transpose(1, 2))[:, self.rows, self.columns]
        return self.top(torch.cat([dense, pairs], 1)).sigmoid()


def efficientnet_b0() -> nn.Module:
    network = image_classifier(hf.EfficientNetConfig(width_coefficient=1.0, depth_coefficient=1.0, hidden_dim=1280))
    network.model.efficientnet.pooler = nn.AdaptiveAvgPool2d(1)  # The original's window is larger than its input.
    return network


def conformer() -> nn.Module:
    sizes = {"hidden_size": 256, "intermediate_size": 1024, "num_attention_heads": 4, "num_hidden_layers": 8}
    config = hf.Wav2Vec2BertConfig(**sizes, position_embeddings_type="relative", max_source_positions=500)
    return FirstOutput(hf.Wav2Vec2BertModel(config), "input_features")


SMALL = {"hidden_size": 384, "intermediate_size": 1536, "num_attention_heads": 6, "num_hidden_layers": 12}
RELATIVE = {"relative_attention": True, "position_buckets": 256, "pos_att_type": ["p2c", "c2p"], "share_att_key": True}

NETWORKS: dict[str, Callable[[], nn.Module]] = {
    "convnext": lambda: image_classifier(hf.ConvNextConfig(layer_scale_init_value=0.3)),
    "efficientnet": efficientnet_b0,
    "vit": lambda: image_classifier(hf.ViTConfig(**SMALL)),
    "detector": Detector,
    "unet": unet,
    "distilbert-classifier": lambda: text_model(hf.DistilBertForSequenceClassification),
    "gpt2-prompt": lambda: text_model(hf.GPT2LMHeadModel, n_layer=4, bos_token_id=0, eos_token_id=0),
    "wav2vec2-encoder": lambda: FirstOutput(hf.Wav2Vec2Model(hf.Wav2Vec2Config(num_hidden_layers=4)), "input_values"),
    "bilstm": lambda: Tagger(nn.LSTM(128, 256, 2, batch_first=True, bidirectional=True), 32),
    "hifigan": lambda: hf.SpeechT5HifiGan(hf.SpeechT5HifiGanConfig(upsample_initial_channel=256)),
    "regnet": lambda: image_classifier(hf.RegNetConfig()),
    "densenet": densenet121,
    "swin": lambda: image_classifier(hf.SwinConfig()),
    "mobilevit": lambda: image_classifier(hf.MobileViTConfig()),
    "edsr": edsr,
    "deberta": lambda: text_model(hf.DebertaV2ForTokenClassification, **SMALL, **RELATIVE),
    "t5-small-encoder": lambda: text_model(hf.T5EncoderModel),
    "clip-text": lambda: text_model(hf.CLIPTextModelWithProjection, bos_token_id=0, eos_token_id=2),
    "conformer": conformer,
    "gru": lambda: Tagger(nn.GRU(80, 512, 3, batch_first=True), 64),
    "recommender": Recommender,
}
BY_TORCH_EXPORT = {"vit", "clip-text"}
"""The others go through the TorchScript exporter."""


@torch.no_grad()
def imitate_training(network: nn.Module, examples: list[Tensor]) -> None:
    """Keeps activations near 1, and leaves no bias at 0 or scale at 1 for an engine to drop."""
    network.eval()
    for layer in network.modules():
        if isinstance(layer, nn.Conv1d | nn.Conv2d):
            layer.weight.normal_(0, (2 * layer.weight[0].numel()) ** -0.5)
        elif isinstance(layer, nn.ConvTranspose1d | nn.ConvTranspose2d):
            layer.weight.normal_(0, (2 * layer.in_channels) ** -0.5)
        elif isinstance(layer, nn.BatchNorm2d):
            layer.reset_parameters()
            layer.momentum = 1
            layer.train()
    for parameter in network.parameters():
        if parameter.ndim == 1:
            parameter += 0.05 * torch.randn_like(parameter)
    network(*examples)  # Sets the batch normalisations' statistics.


def export(target: Path, name: str, feeds: Arrays) -> None:
    """The file has the shapes of `feeds`, but a text model takes any batch size and length."""
    torch.manual_seed(0)
    network, examples = NETWORKS[name](), {key: torch.from_numpy(array) for key, array in feeds.items()}
    imitate_training(network, list(examples.values()))
    axes = {0: "batch", 1: "length"}
    if name in BY_TORCH_EXPORT:
        save(target, network, examples, dynamic_shapes=((axes, axes),) if "input_ids" in feeds else None)
    else:
        free = dict.fromkeys(feeds, axes) if "input_ids" in feeds else None
        save(target, network, examples, dynamo=False, opset_version=17, dynamic_axes=free)
