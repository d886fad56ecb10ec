"""Small networks with random weights match eager PyTorch by both routes, with no fallback."""

import pytest
import timm
import torch
import transformers
from support.pytorch import assert_same

import webnn

pytestmark = [pytest.mark.pytorch, pytest.mark.filterwarnings("error::webnn.FallbackWarning")]

ENCODER = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 64}
TEXT = {**ENCODER, "vocab_size": 99}
DECODER = {**TEXT, "num_key_value_heads": 1, "pad_token_id": 0}
VISION = {**ENCODER, "image_size": 32, "patch_size": 8}
TWO_STACKS = {
    **{f"{stack}_{name}": size for stack in ("encoder", "decoder") for name, size in [("layers", 1), ("ffn_dim", 64)]},
    "d_model": 32,
    "encoder_attention_heads": 2,
    "decoder_attention_heads": 2,
    "vocab_size": 99,
    "pad_token_id": 0,
}


def text():
    mask = torch.ones(2, 9, dtype=torch.int64)
    mask[1, 6:] = 0
    return {"input_ids": torch.randint(3, 99, (2, 9)), "attention_mask": mask}


def prompts():
    """Padded on the left, so that some queries see no key."""
    return {name: tensor.flip(1) for name, tensor in text().items()}


def translation():
    return {**text(), "decoder_input_ids": torch.randint(3, 99, (2, 4))}


def image():
    return {"pixel_values": torch.randn(2, 3, 32, 32)}


def speech():
    return {"input_features": torch.randn(2, 8, 20), "decoder_input_ids": torch.randint(3, 99, (2, 4))}


def sound():
    return {"input_values": torch.randn(2, 400)}


TRANSFORMERS = {
    "BertModel": (TEXT, text),
    "RobertaForSequenceClassification": (TEXT, text),
    "DistilBertForMaskedLM": ({"dim": 32, "n_layers": 1, "n_heads": 2, "hidden_dim": 64, "vocab_size": 99}, text),
    "AlbertModel": ({**TEXT, "embedding_size": 16}, text),
    "DebertaV2Model": ({**TEXT, "relative_attention": True, "pos_att_type": ["c2p", "p2c"]}, text),
    "MPNetModel": (TEXT, text),
    "ModernBertModel": ({**TEXT, "num_hidden_layers": 2, "local_attention": 4, "pad_token_id": 0}, text),
    "CLIPTextModel": ({**TEXT, "eos_token_id": 2}, text),
    "GPT2LMHeadModel": ({"n_embd": 32, "n_layer": 1, "n_head": 2, "vocab_size": 99}, prompts),
    "LlamaForCausalLM": (DECODER, prompts),
    "Qwen3ForCausalLM": ({**DECODER, "head_dim": 16}, prompts),
    "Gemma2ForCausalLM": ({**DECODER, "head_dim": 16, "sliding_window": 4}, prompts),
    "GPTNeoXForCausalLM": (TEXT, prompts),
    "T5Model": (
        {"d_model": 32, "d_kv": 16, "d_ff": 64, "num_layers": 1, "num_heads": 2, "vocab_size": 99},
        translation,
    ),
    "BartModel": (TWO_STACKS, translation),
    "WhisperModel": ({**TWO_STACKS, "num_mel_bins": 8, "max_source_positions": 10}, speech),
    "Wav2Vec2Model": (
        {**ENCODER, "conv_dim": [16, 16], "conv_stride": [5, 2], "conv_kernel": [10, 3], "num_conv_pos_embeddings": 16},
        sound,
    ),
    "ViTModel": (VISION, image),
    "Dinov2Model": ({**VISION, "image_size": 48}, image),
    "SwinModel": ({"image_size": 32, "embed_dim": 8, "depths": [2, 1], "num_heads": [1, 2], "window_size": 4}, image),
    "SegformerForSemanticSegmentation": (
        {"num_encoder_blocks": 2, "depths": [1, 1], "hidden_sizes": [8, 16], "decoder_hidden_size": 16},
        image,
    ),
}
TIMM = {
    "test_resnet": {},
    "test_efficientnet": {},
    "test_convnext": {},
    "test_byobnet": {},
    "test_nfnet": {},
    "test_vit": {"img_size": 64, "depth": 1},
    "lcnet_035": {},
    "test_mambaout": {},
}


def check(module, inputs):
    """Fresh weights leave normalisations and some branches idle."""
    for name, weight in [*module.named_parameters(), *module.named_buffers()]:
        if weight.ndim == 1 and weight.is_floating_point() and "inv_freq" not in name:
            weight.add_(torch.rand_like(weight) * 0.2)
    expected = comparable(module.eval()(**inputs))
    assert_same(comparable(torch.compile(module, backend="webnn", fullgraph=True)(**inputs)), expected)
    assert_same(comparable(webnn.load(module, example_inputs=inputs)(**inputs)), expected)


def comparable(output):
    if isinstance(output, transformers.EncoderDecoderCache):
        return comparable(output.self_attention_cache), comparable(output.cross_attention_cache)
    if isinstance(output, transformers.Cache):
        return [(layer.keys, layer.values) for layer in output.layers]
    if isinstance(output, dict):
        return type(output), {name: comparable(item) for name, item in output.items()}
    return output


@pytest.mark.parametrize("name", TRANSFORMERS)
def test_transformers(name):
    kind, (settings, inputs) = getattr(transformers, name), TRANSFORMERS[name]
    check(kind(kind.config_class(**settings)), inputs())


@pytest.mark.parametrize("name", TIMM)
def test_timm(name):
    check(timm.create_model(name, num_classes=10, **TIMM[name]), {"x": torch.randn(2, 3, 64, 64)})
