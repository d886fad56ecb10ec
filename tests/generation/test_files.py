"""Finding a model's files, and refusing what is damaged or not implemented."""

import shutil
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
from support import language
from support.language import llama_weights, load, random_tokens, save_gguf, save_llama, write_json, written
from support.links import symlink

import webnn
from webnn.importers import model_files, read_model

PROMPT = random_tokens(5)
UP = "model.layers.1.mlp.up_proj"


def logits(source):
    model = webnn.load(source, webnn.create_context("reference"))
    return model.run({"input_ids": [PROMPT]}, state=model.new_state())["logits"]


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    return logits(save_llama(tmp_path_factory.mktemp("llama")))


@pytest.mark.parametrize(
    "settings, name",
    [
        ({"model_type": "mixtral"}, "mixtral"),
        ({"architectures": ["LlamaForSequenceClassification"]}, "LlamaForSequenceClassification"),
        ({"hidden_act": "relu2"}, "relu2"),
        ({"quantization_config": {"quant_method": "gptq"}}, "quantization_config"),
        ({"rope_interleaved": True}, "rope_interleaved"),
        ({"is_causal": False}, "is_causal"),
        ({"sliding_window": 9}, "sliding_window"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"logits_scaling": 8.0}, "logits_scaling"),
        ({"layer_types": ["full_attention", "linear_attention"]}, "linear_attention"),
        ({"rope_scaling": {"rope_type": "proportional"}}, "proportional"),
        ({"rope_parameters": {"rope_type": "default", "mrope_section": [2, 3, 3]}}, "mrope_section"),
        ({"model_type": "gemma3_text", "attn_logit_softcapping": 50.0}, "attn_logit_softcapping"),
        ({"model_type": "gemma3_text", "use_bidirectional_attention": True}, "use_bidirectional_attention"),
        ({"num_hidden_layers": 1}, "model.layers.1"),
        ({"num_hidden_layers": 10**9}, "the limit is 1024"),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(settings, name, tmp_path):
    with pytest.raises(webnn.NotSupportedError, match=name):
        read_model(save_llama(tmp_path, settings))


@pytest.mark.parametrize("name", ["tokenizer_config.json", "generation_config.json", "chat_template.jinja"])
def test_a_broken_link_is_not_taken_for_an_absent_file(name, tmp_path):
    (save_llama(tmp_path) / name).unlink(missing_ok=True)
    symlink("blob", tmp_path / name)
    with pytest.raises(webnn.OperationError, match=f"{name} is a link"):
        load(tmp_path)


@pytest.mark.parametrize(("max_length", "count"), [(12, 9), (20, None)])
def test_the_models_settings_may_limit_the_length(max_length, count, tmp_path):
    (save_llama(tmp_path, {"max_length": max_length}) / "generation_config.json").unlink(missing_ok=True)
    answer = load(tmp_path).generate([1, 2, 3])
    assert answer._draft.limits.max_tokens == (count or load(tmp_path).context_length - 3)


def test_settings_that_change_nothing_are_accepted(tmp_path, expected):
    idle = {"rope_interleaved": False, "sliding_window": None, "partial_rotary_factor": 1.0, "attention_dropout": 0.1}
    idle |= {"_name_or_path": "x", "torch_dtype": "bfloat16", "unsloth_fixed": True, "pretraining_tp": 2}
    idle |= {"num_beams": 1, "num_beam_groups": 1, "typical_p": 1.0, "top_k": 50, "max_length": 20}
    arrays = llama_weights() | {"model.layers.0.self_attn.rotary_emb.inv_freq": np.ones(8, np.float32)}
    assert np.array_equal(logits(save_llama(tmp_path, idle, arrays)), expected)


@pytest.mark.parametrize(
    "settings, arrays, text",
    [
        ({"hidden_size": "64"}, {}, "hidden_size to '64', but it must be a whole number"),
        ({"hidden_size": None}, {}, "lacks the setting hidden_size"),
        ({"num_key_value_heads": 3}, {}, "must divide"),
        ({"rms_norm_eps": -1}, {}, "rms_norm_eps"),
        ({"intermediate_size": 97}, {}, r"\[96, 64\], but its settings call for \[97, 64\]"),
        ({"attention_bias": True}, {}, "lacks the tensor .*bias"),
        ({}, {f"{UP}.weight": None}, f'lacks the tensor "{UP}.weight"'),
        ({}, {"lm_head.weight": None}, "lm_head.weight"),
        ({}, {f"{UP}.bias": np.ones(96, np.float32)}, f"{UP}.bias"),
        ({}, {f"{UP}.weight": np.ones((96, 64), np.int8)}, "is int8"),
    ],
)
def test_settings_and_tensors_must_agree(settings, arrays, text, tmp_path):
    arrays = {name: array for name, array in (llama_weights() | arrays).items() if array is not None}
    with pytest.raises((webnn.OperationError, webnn.NotSupportedError), match=text):
        read_model(save_llama(tmp_path, settings, arrays))


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"])
def test_a_file_that_is_cut_short_is_named(name, tmp_path):
    path = save_llama(tmp_path) / name
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(webnn.OperationError, match="the tokenizer of" if name == "tokenizer.json" else name):
        load(tmp_path)


@pytest.mark.parametrize("name, text", [("chat_template.jinja", "never reads"), ("model.safetensors", "git lfs pull")])
def test_a_pointer_of_git_lfs_is_not_taken_for_its_file(name, text, tmp_path):
    (save_llama(tmp_path) / name).write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n")
    with pytest.raises(webnn.OperationError, match=text):
        load(tmp_path)


@pytest.mark.parametrize(
    "setting", [{"num_beams": 4}, {"no_repeat_ngram_size": 3}, {"bad_words_ids": [[1]]}, {"forced_bos_token_id": 0}]
)
def test_a_way_of_generating_that_is_not_implemented_is_refused(setting, tmp_path):
    with pytest.raises(webnn.NotSupportedError, match=next(iter(setting))):
        load(save_llama(tmp_path, **setting))


def test_weights_may_be_in_shards_and_of_any_float_type(tmp_path):
    narrow = {name: array.astype(ml_dtypes.bfloat16) for name, array in llama_weights().items()}
    whole = save_llama(tmp_path / "whole", arrays={name: array.astype(np.float32) for name, array in narrow.items()})
    language.save_description(tmp_path)
    shards = {name: f"part-{number % 2}.safetensors" for number, name in enumerate(narrow)}
    for shard in set(shards.values()):
        language.save_safetensors(tmp_path / shard, {name: narrow[name] for name in narrow if shards[name] == shard})
    write_json(tmp_path / "model.safetensors.index.json", {"weight_map": shards})
    assert np.array_equal(logits(tmp_path), logits(whole))
    assert {"config.json", *shards.values()} < {path.name for path in model_files(tmp_path)}
    (tmp_path / "part-1.safetensors").unlink()
    with pytest.raises(webnn.OperationError, match=r"part-1\.safetensors, which is missing"):
        read_model(tmp_path)


def test_a_gguf_file_may_be_split(tmp_path, expected):
    save_gguf(tmp_path / "model.gguf", split_max_tensors=9)
    first, _, last = sorted(tmp_path.iterdir())
    np.testing.assert_allclose(logits(first), expected, atol=1e-4)
    assert model_files(first)[-1] == last
    with pytest.raises(webnn.OperationError, match="one of 3 parts"):
        read_model(first.rename(tmp_path / "renamed.gguf"))


@pytest.mark.full
@pytest.mark.parametrize("format", ["F16", "BF16", "Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1"])
def test_gguf_weights_have_the_values_of_the_gguf_package(format, tmp_path):
    import gguf

    kind = gguf.GGMLQuantizationType[format]
    arrays = {
        n: gguf.dequantize(gguf.quantize(a, kind), kind) if a.ndim == 2 else a for n, a in llama_weights().items()
    }
    found, exact = logits(save_gguf(tmp_path / "x.gguf", format=format)), logits(save_llama(tmp_path, arrays=arrays))
    np.testing.assert_allclose(found, exact, atol=0.02 if "Q" in format else 1e-4)  # The cache is float16.


@pytest.mark.parametrize(
    "options, name",
    [
        ({"architecture": "mamba"}, "mamba"),
        ({"settings": {"llama.expert_count": 8}}, "llama.expert_count"),
        ({"settings": {"llama.rope.dimension_count": 8}}, "llama.rope.dimension_count"),
        ({"settings": {"llama.attention.causal": False}}, "llama.attention.causal"),
        ({"settings": {"tokenizer.ggml.pre": "chameleon"}}, "chameleon"),
        ({"settings": {"tokenizer.ggml.model": "bert"}}, "bert"),
        ({"settings": {"tokenizer.ggml.normalizer.lowercase": True}}, "lowercase"),
        ({"settings": {"tokenizer.ggml.metaspace.prepend_scheme": "first"}}, "prepend_scheme"),
        ({"settings": {"general.sampling.mirostat": 2}}, "mirostat"),
        ({"arrays": {"model.embed_tokens.weight": np.ones((2, 256), np.float32)}, "format": "TQ1_0"}, "TQ1_0"),
    ],
)
def test_what_a_gguf_file_asks_for_is_refused_by_name(options, name, tmp_path):
    with pytest.raises(webnn.NotSupportedError, match=name):
        load(save_gguf(tmp_path / "model.gguf", **options))


def test_a_gguf_file_may_suppress_tokens(tmp_path):
    usual = written(load(save_gguf(tmp_path / "a.gguf")), PROMPT, 3).tokens
    writer = load(save_gguf(tmp_path / "b.gguf", {"tokenizer.ggml.suppress_tokens": usual}))
    assert set(usual).isdisjoint(written(writer, PROMPT, 3).tokens)


def test_quantised_weights_are_not_quantised_again(tmp_path):
    with pytest.raises(webnn.NotSupportedError, match="quantised already"):
        load(save_gguf(tmp_path / "model.gguf", format="Q8_0"), weights="int4")


@pytest.mark.parametrize("length", [0, 3, 20, 900, 6000, -40])
def test_a_gguf_file_that_is_cut_short_says_so(length, tmp_path):
    path = save_gguf(tmp_path / "model.gguf")
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(webnn.OperationError, match=r"model\.gguf is (not a GGUF file|damaged).*download it again"):
        load(path)


@pytest.mark.full
def test_no_damage_to_a_gguf_header_gives_a_stray_exception(tmp_path):
    sound = np.fromfile(path := save_gguf(tmp_path / "model.gguf", format="Q8_0"), np.uint8)
    numbers, refused = np.random.default_rng(0), 0
    vocabulary = sound.tobytes().index(b"tokenizer.ggml.tokens") + 60, sound.tobytes().index(b"tokenizer.ggml.merges")
    places = np.r_[: vocabulary[0], vocabulary[1] : sound.tobytes().rindex(b"output.weight") + 45]
    for _ in range(400):
        damaged = sound.copy()
        damaged[numbers.choice(places)] = numbers.choice([0, 1, 9, 255, numbers.integers(256)])
        path.unlink()
        damaged.tofile(path)
        try:
            load(path)
        except (webnn.OperationError, webnn.NotSupportedError):
            refused += 1
    assert refused > 200


def test_a_folder_must_hold_one_model(tmp_path):
    with pytest.raises(webnn.NotSupportedError, match=r"no \.onnx or \.gguf file"):
        load(tmp_path)
    for name in "a.gguf", "b.gguf", "._a.gguf":  # macOS leaves the last on other systems' disks.
        (tmp_path / name).touch()
    with pytest.raises(TypeError, match=r"several models.*It has a\.gguf, b\.gguf"):
        load(tmp_path)
    with pytest.raises(FileNotFoundError, match="hf://owner/repo"):
        load(tmp_path / "absent")


def test_an_onnx_model_needs_a_tokenizer_and_the_usual_inputs(tmp_path):
    path = language.save_onnx(tmp_path / "x.onnx", "without a cache", ", float[2] pixel_values")
    with pytest.raises(webnn.NotSupportedError, match=r"no tokenizer\.json"):
        load(path)
    language.save_description(tmp_path)
    with pytest.raises(webnn.NotSupportedError, match="pixel_values"):
        load(path)


def test_genai_names_its_file_and_its_defaults(tmp_path):
    language.save_description(tmp_path)
    language.save_onnx(tmp_path / "phi.onnx", "genai")
    model = {"context_length": 40, "eos_token_id": [3, 4], "decoder": {"filename": "phi.onnx"}}
    search = {"max_length": 8, "num_beams": 1, "early_stopping": True, "past_present_share_buffer": True}
    write_json(tmp_path / "genai_config.json", {"model": model, "search": search})
    writer = load(tmp_path)
    assert (writer.context_length, writer.end_tokens) == (40, {3, 4, language.END})
    assert len(language.finished(writer.generate(PROMPT)).tokens) == 3


@pytest.mark.parametrize("package", ["tokenizers", "jinja2", "gguf"])
def test_a_missing_package_is_named(package, tmp_path, monkeypatch):
    pytest.importorskip("tokenizers")
    path = save_gguf(tmp_path / "model.gguf", {"general.name": package})
    for name in "generation.template", "generation.gguf_description", "importers.language.gguf_file":
        monkeypatch.delitem(sys.modules, f"webnn.{name}", raising=False)
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(webnn.NotSupportedError, match=f"pip install {package}"):
        webnn.load_language_model(path)


class Hub:
    """Stands in for `huggingface_hub`'s requests, with one repository."""

    def __init__(self, folder, monkeypatch):
        self.remote, self.snapshot = folder / "remote", folder / "models--owner--name" / "snapshots" / "abc"
        self.requests, self.is_online = 0, True
        package = pytest.importorskip("huggingface_hub")
        for name in "list_repo_files", "hf_hub_download", "snapshot_download":
            monkeypatch.setattr(package, name, getattr(self, name))
        monkeypatch.setenv("HF_HOME", str(folder))

    def list_repo_files(self, repository, revision, repo_type):
        self.requests += 1
        if not self.is_online:
            raise ConnectionError("no route")
        return [path.relative_to(self.remote).as_posix() for path in self.remote.rglob("*.*")]

    def hf_hub_download(self, repository, name, revision):
        assert self.is_online
        (self.snapshot / name).parent.mkdir(parents=True, exist_ok=True)
        return shutil.copy(self.remote / name, self.snapshot / name)

    def snapshot_download(self, repository, local_files_only, **options):
        return self.snapshot.resolve(strict=True)

    @property
    def downloaded(self):
        return sorted(path.name for path in self.snapshot.rglob("*.*") if path.suffix != ".json")


@pytest.fixture
def hub(tmp_path, monkeypatch):
    return Hub(tmp_path, monkeypatch)


def test_the_hub_is_asked_once_a_day_and_not_needed_offline(hub, monkeypatch):
    language.save_onnx(save_llama(hub.remote) / "onnx" / "model.onnx", "optimum")
    for _ in range(2):
        assert load("hf://owner/name").model.files[0] == hub.snapshot / "config.json"
    assert (hub.downloaded, hub.requests) == (["model.safetensors"], 1)
    hub.is_online = False
    monkeypatch.setattr("webnn.importers.repository._SECONDS_BETWEEN_CHECKS", 0)
    assert read_model("hf://owner/name").metadata["architecture"] == "llama"
    assert hub.requests == 2
    with pytest.raises(webnn.OperationError, match=r"x\.gguf could not be fetched.*no route"):
        load("hf://owner/name/x.gguf")


def test_another_architecture_is_refused_before_its_weights_come_unless_it_is_exported(hub):
    save_llama(hub.remote, {"model_type": "gpt2"})
    with pytest.raises(webnn.NotSupportedError, match="gpt2"):
        load("hf://owner/name")
    assert hub.downloaded == []
    language.save_onnx(hub.remote / "onnx" / "model.onnx", "optimum")
    assert load("hf://owner/name").can_chat
    assert hub.downloaded == ["model.onnx", "model.onnx_data"]


@pytest.mark.full
def test_a_warm_start_imports_neither_the_reader_nor_the_compiler(tmp_path):
    path = save_gguf(tmp_path / "model.gguf", format="Q4_0")
    written(webnn.load_language_model(path), "hello", 1)
    script = (
        "import sys; from webnn.cli import main; main(['chat', sys.argv[1], '-p', 'hello', '--max-tokens', '2']);"
        "print(sorted({'gguf', 'huggingface_hub', 'llvmlite', 'onnx', 'webnn.ops'} & sys.modules.keys()))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, path]).splitlines()[-1] == b"[]"
