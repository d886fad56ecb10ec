"""Small language models with random weights, in each format that they come in."""

import json
import re

import numpy as np
import onnx.parser
import pytest

import webnn

SPECIAL = ["<|end|>", "<|user|>", "<|assistant|>", "<|system|>"]
END, USER, ASSISTANT, SYSTEM = range(256, 260)
MERGES = [("h", "e"), ("l", "l"), ("he", "ll"), ("Ġ", "t")]
VOCABULARY = 272
"""A few more than the tokenizer has, as is usual."""
TEMPLATE = (
    "{% for message in messages %}<|{{ message.role }}|>{{ message.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>{% endif %}"
)
CONFIG = {
    "model_type": "llama",
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 128,
    "rms_norm_eps": 1e-5,
    "eos_token_id": END,
}


def tokens():
    """The first 256 stand for the bytes, in the alphabet of byte-level tokenizers."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = iter(range(256, 512))
    letters = [chr(byte if byte in printable else next(others)) for byte in range(256)]
    return [*letters, *SPECIAL, *("".join(pair) for pair in MERGES)]


def tokenizer_definition(**changes):
    as_bytes = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": True}
    flags = {"special": True, **dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)}
    return {
        "version": "1.0",
        "added_tokens": [{"id": id, "content": token, **flags} for id, token in enumerate(SPECIAL, END)],
        "pre_tokenizer": as_bytes,
        "decoder": as_bytes,
        "model": {"type": "BPE", "vocab": {token: id for id, token in enumerate(tokens())}, "merges": MERGES},
        **changes,
    }


def write_json(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content), "utf-8")


def save_description(folder, config=CONFIG, template=TEMPLATE, **generation):
    write_json(folder / "config.json", config)
    write_json(folder / "tokenizer.json", tokenizer_definition())
    write_json(folder / "tokenizer_config.json", {"chat_template": template, "eos_token": {"content": "<|end|>"}})
    if generation:
        write_json(folder / "generation_config.json", generation)


def llama_weights(config=CONFIG):
    numbers, width, inner = np.random.default_rng(0), config["hidden_size"], config["intermediate_size"]
    keys = width // config["num_attention_heads"] * config["num_key_value_heads"]
    layer = {
        "input_layernorm": [width], "post_attention_layernorm": [width], "self_attn.q_proj": [width, width],
        "self_attn.k_proj": [keys, width], "self_attn.v_proj": [keys, width], "self_attn.o_proj": [width, width],
        "mlp.gate_proj": [inner, width], "mlp.up_proj": [inner, width], "mlp.down_proj": [width, inner],
    }  # fmt: skip
    shapes = {f"model.layers.{n}.{name}": layer[name] for n in range(config["num_hidden_layers"]) for name in layer}
    shapes |= {"model.embed_tokens": [VOCABULARY, width], "model.norm": [width], "lm_head": [VOCABULARY, width]}
    return {
        f"{name}.weight": (numbers.standard_normal(shape) * 0.2 + (len(shape) == 1)).astype(np.float32)
        for name, shape in shapes.items()
    }


def save_safetensors(path, arrays):
    header, position = {}, 0
    for name, array in arrays.items():
        kind = {"float32": "F32", "float16": "F16", "bfloat16": "BF16", "int8": "I8"}[array.dtype.name]
        header[name] = {"dtype": kind, "shape": array.shape, "data_offsets": [position, position + array.nbytes]}
        position += array.nbytes
    text = json.dumps(header).encode()
    path.write_bytes(b"".join([len(text).to_bytes(8, "little"), text, *(each.tobytes() for each in arrays.values())]))


def save_llama(folder, settings=None, arrays=None, template=TEMPLATE, **generation):
    save_description(folder, {**CONFIG, **(settings or {})}, template, **generation)
    save_safetensors(folder / "model.safetensors", llama_weights() if arrays is None else arrays)
    return folder


def gguf_settings(architecture="llama", config=CONFIG):
    own = {
        "block_count": config["num_hidden_layers"],
        "context_length": config["max_position_embeddings"],
        "embedding_length": config["hidden_size"],
        "feed_forward_length": config["intermediate_size"],
        "attention.head_count": config["num_attention_heads"],
        "attention.head_count_kv": config["num_key_value_heads"],
        "attention.layer_norm_rms_epsilon": config["rms_norm_eps"],
    }
    listed = [*tokens(), *(f"[PAD{id}]" for id in range(len(tokens()), VOCABULARY))]
    return {
        **{f"{architecture}.{name}": value for name, value in own.items()},
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "gpt-2",
        "tokenizer.ggml.tokens": listed,
        "tokenizer.ggml.token_type": [3 if token in SPECIAL else 1 for token in listed],
        "tokenizer.ggml.merges": [" ".join(pair) for pair in MERGES],
        "tokenizer.ggml.eos_token_id": END,
        "tokenizer.chat_template": TEMPLATE,
    }


def save_gguf(path, settings=None, arrays=None, architecture="llama", format="F32", config=CONFIG, **options):
    """`arrays` have the names of `transformers`. Like llama.cpp's converter, it reorders rows and shifts norms."""
    gguf = pytest.importorskip("gguf")
    writer = gguf.GGUFWriter(path, architecture, **options)
    for key, value in {**gguf_settings(architecture, config), **(settings or {})}.items():
        if value is not None:
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    known = {name: each for each, name in gguf.MODEL_ARCH_NAMES.items()}.get(architecture, gguf.MODEL_ARCH.LLAMA)
    names = gguf.get_tensor_name_map(known, config["num_hidden_layers"])
    for name, array in (llama_weights() if arrays is None else arrays).items():
        if architecture in ("llama", "smollm3") and (which := re.search(r"\.([qk])_proj", name)):
            heads = config["num_attention_heads" if which[1] == "q" else "num_key_value_heads"]
            array = array.reshape(heads, 2, -1, *array.shape[1:]).swapaxes(1, 2).reshape(array.shape)
        if architecture == "gemma3" and name.endswith("norm.weight"):
            array = array + 1
        kind = gguf.GGMLQuantizationType[format if array.ndim == 2 else "F32"]
        writer.add_tensor(
            names.get_name(name, (".weight", ".bias")) or name, gguf.quantize(array, kind), raw_dtype=kind
        )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


_FEEDS = "int64[batch, new] input_ids, int64[batch, total] attention_mask"
_PASTS = "float[batch, 2, past, 16] past_key, float[batch, 2, past, 16] past_value"
_PRESENTS = "float[batch, 2, total, 16] present_key, float[batch, 2, total, 16] present_value"
_PROJECT = """
    x = Gather(embedding, input_ids)
    q = MatMul(x, to_q)
    k = MatMul(x, to_k)
    v = MatMul(x, to_v)
"""
_POSITION = """
    turned = com.microsoft.RotaryEmbedding <num_heads = 2> (q, position_ids, cosines, sines)
    keys = com.microsoft.RotaryEmbedding <num_heads = 2> (k, position_ids, cosines, sines)
    mask = Cast <to = 6> (attention_mask)
"""
_ATTEND = 'com.microsoft.MultiHeadAttention <num_heads = 2, unidirectional = 1> (turned, keys, v, "", mask'
_SCORE = """
    hidden = Add(x, attended)
    logits = MatMul(hidden, head)
"""
ONNX_DECODERS = {
    # It counts each row's tokens in the mask, and needs no positions.
    "genai": (
        f"{_FEEDS}, {_PASTS}",
        _PRESENTS,
        """
        lengths = ReduceSum(attention_mask, second)
        last = Sub(lengths, second)
        counts = Cast <to = 6> (last)
        sizes = Shape(attention_mask)
        width = Gather(sizes, one)
        total = Cast <to = 6> (width)
        attended, present_key, present_value = com.microsoft.GroupQueryAttention
            <num_heads = 2, kv_num_heads = 2, do_rotary = 1>
            (q, k, v, past_key, past_value, counts, total, cosines, sines)
        """,
    ),
    "optimum": (
        f"{_FEEDS}, int64[batch, new] position_ids, {_PASTS}",
        _PRESENTS,
        f'{_POSITION} attended, present_key, present_value = {_ATTEND}, "", past_key, past_value)',
    ),
    # As in real ones, the branch with a cache does not hide later tokens.
    "merged": (
        f"{_FEEDS}, int64[batch, new] position_ids, {_PASTS}, bool[1] use_cache_branch",
        _PRESENTS,
        f"""{_POSITION} attended, present_key, present_value = If(use_cache_branch) <
            then_branch = later () => (a, b, c) {{
                a, b, c = {_ATTEND.replace("unidirectional = 1", "unidirectional = 0")}, "", past_key, past_value)
            }},
            else_branch = first () => (d, e, f) {{ d, e, f = {_ATTEND}) }}>
        """,
    ),
    "without a cache": (f"{_FEEDS}, int64[batch, new] position_ids", "", f"{_POSITION} attended = {_ATTEND})"),
}
"""One model, in the ways that exporters write it: the inputs, the other outputs, and the attention."""


def save_onnx(path, kind, more_inputs="", edits=()):
    inputs, presents, attention = ONNX_DECODERS[kind]
    outputs = ", ".join(filter(None, [f"float[batch, new, {VOCABULARY}] logits", presents]))
    text = f"decoder ({inputs}{more_inputs}) => ({outputs}) {{ {_PROJECT} {attention} {_SCORE} }}"
    for old, new in edits:
        text = text.replace(old, new)
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]> {text}')
    numbers, angles = np.random.default_rng(0), np.arange(128)[:, None] * 0.5 ** np.arange(8)
    shapes = {"embedding": [VOCABULARY, 32], "head": [32, VOCABULARY], **{f"to_{x}": [32, 32] for x in "qkv"}}
    floats = {name: numbers.standard_normal(shape) * 0.5 for name, shape in shapes.items()}
    floats |= {"cosines": np.cos(angles), "sines": np.sin(angles)}
    arrays = {name: array.astype(np.float32) for name, array in floats.items()}
    arrays |= {"one": np.array(1, np.int64), "second": np.array([1], np.int64)}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in arrays.items())
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path, save_as_external_data=True, location=f"{path.name}_data")
    return path


def load(source, backend="reference", **options):
    pytest.importorskip("tokenizers")
    pytest.importorskip("jinja2")
    return webnn.load_language_model(source, webnn.create_context(backend, threads=1), **options)


def finished(answer):
    assert "".join(answer) == answer.text
    return answer


def greedy(writer, prompt, count):
    """Each token from the logits of the whole sequence, without a cache."""
    sequence = list(prompt)
    for _ in range(count):
        logits = writer.logits(sequence)[-1]
        logits[END] = -np.inf
        sequence.append(int(logits.argmax()))
    return sequence[len(prompt) :]


def written(writer, prompt, count, **options):
    return finished(writer.generate(prompt, min_tokens=count, max_tokens=count, **options))


def random_tokens(count, seed=0):
    return np.random.default_rng(seed).integers(0, 256, count).tolist()
