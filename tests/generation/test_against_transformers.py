"""Each family and each of its settings, on a small configuration with random weights."""

import numpy as np
import pytest
from support import language
from support.language import CONFIG, finished, load, random_tokens, write_json

import webnn

pytestmark = pytest.mark.pytorch

ORIGINAL = "original_max_position_embeddings"
SHORT, LONG = np.linspace(1, 1.5, 8).tolist(), np.linspace(1, 9, 8).tolist()
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, ORIGINAL: 64}
YARN = {"type": "yarn", "factor": 4.0, ORIGINAL: 32}
GEMMA = {"model_type": "gemma3_text", "head_dim": 32, "sliding_window": 5, "num_hidden_layers": 3}
PHI = {"model_type": "phi3", "pad_token_id": 0}
CASES = {
    "llama": {},
    "llama, tied": {"tie_word_embeddings": True, "rope_theta": 100000, "hidden_act": "gelu"},
    "llama, with biases": {"attention_bias": True, "mlp_bias": True, "head_dim": 24, "hidden_act": "relu"},
    "llama 3": {"rope_scaling": LLAMA3, "rope_theta": 500.0},
    "llama, linear": {"rope_scaling": {"type": "linear", "factor": 2.5}},
    "llama, dynamic": {"rope_scaling": {"type": "dynamic", "factor": 2.0}},
    "mistral": {"model_type": "mistral", "sliding_window": 6},
    "mistral, without a window": {"model_type": "mistral", "sliding_window": None},
    "ministral": {
        "model_type": "ministral", "head_dim": 16, "sliding_window": 4,
        "layer_types": ["sliding_attention", "full_attention"],
    },
    "smollm3": {"model_type": "smollm3", "num_hidden_layers": 4, "pad_token_id": 0, "bos_token_id": 0},
    "smollm3, with a window": {
        "model_type": "smollm3", "no_rope_layers": [0, 1], "use_sliding_window": True, "sliding_window": 4,
        "pad_token_id": 0, "bos_token_id": 0,
    },
    "qwen2": {"model_type": "qwen2", "sliding_window": 4, "use_sliding_window": False, "max_window_layers": 1},
    "qwen2, with a window": {
        "model_type": "qwen2", "sliding_window": 4, "use_sliding_window": True, "max_window_layers": 1,
    },
    "qwen3": {"model_type": "qwen3", "head_dim": 32, "rope_scaling": YARN},
    "qwen3, with all of yarn": {
        "model_type": "qwen3", "head_dim": 16,
        "rope_scaling": YARN | {"beta_fast": 4, "beta_slow": 0.5, "mscale": 2, "mscale_all_dim": 1, "truncate": False},
    },
    "phi3": PHI | {"sliding_window": 7},
    "phi3, long": PHI | {ORIGINAL: 16, "rope_scaling": {"type": "su", "short_factor": SHORT, "long_factor": LONG}},
    "phi3, partly turned": PHI | {
        "partial_rotary_factor": 0.75, ORIGINAL: 64,
        "rope_scaling": {"type": "longrope", "short_factor": SHORT[:6], "long_factor": LONG[:6]},
    },
    "gemma3": GEMMA | {"sliding_window_pattern": 2, "query_pre_attn_scalar": 32},
    "gemma3, scaled": GEMMA | {
        "sliding_window_pattern": 3, "query_pre_attn_scalar": 20, "final_logit_softcapping": 3.0,
        "rope_scaling": {"rope_type": "linear", "factor": 8.0}, "rope_local_base_freq": 100.0,
    },
}  # fmt: skip
PROMPT = random_tokens(24)


def randomized(model):
    import torch

    torch.manual_seed(0)
    with torch.no_grad():
        for name, weights in model.named_parameters():
            weights.normal_(1 if name.endswith("norm.weight") else 0, 0.15)
    return model.eval()


def saved(folder, settings):
    """With `config.json` as version 5 writes it."""
    import transformers

    write_json(folder / "config.json", CONFIG | settings)
    model = randomized(transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.from_pretrained(folder)))
    model.save_pretrained(folder, max_shard_size="200KB")
    write_json(folder / "tokenizer.json", language.tokenizer_definition())
    return model


def logits_of(model, tokens):
    import torch

    with torch.no_grad():
        return model(torch.tensor([tokens])).logits[0].float().numpy()


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-4 * abs(expected).max(), rtol=0)


def last_logits(source):
    model = webnn.load(source, webnn.create_context("reference"))
    return model.run({"input_ids": [PROMPT]}, state=model.new_state())["logits"][0, 0]


@pytest.mark.parametrize("case", CASES)
def test_logits_and_greedy_tokens(case, tmp_path):
    model = saved(tmp_path, CASES[case])
    assert_close(load(tmp_path).logits(PROMPT), expected := logits_of(model, PROMPT))
    answer = language.written(load(tmp_path, "cpu"), PROMPT[:12], 10)
    for count, token in enumerate(answer.tokens):
        scores = logits_of(model, PROMPT[:12] + answer.tokens[:count])[-1]
        assert token == np.where(np.arange(len(scores)) == language.END, -np.inf, scores).argmax()
    write_json(tmp_path / "config.json", CONFIG | CASES[case])  # As earlier versions write it.
    assert_close(last_logits(tmp_path), expected[-1])


def divisors(settings):
    """Llama 3's scaling, which a GGUF file holds as a tensor."""
    import transformers

    config = transformers.LlamaConfig(**CONFIG | settings)
    scaled = transformers.modeling_rope_utils.ROPE_INIT_FUNCTIONS["llama3"](config)[0].numpy()
    return (settings["rope_theta"] ** -(np.arange(8) / 8) / scaled).astype(np.float32)


@pytest.mark.parametrize(
    "case, architecture, settings",
    [
        ("llama 3", "llama", {"rope.freq_base": 500.0}),
        ("llama, linear", "llama", {"rope.scaling.type": "linear", "rope.scaling.factor": 2.5}),
        ("mistral", "llama", {"attention.sliding_window": 6}),
        ("smollm3", "smollm3", {"rope.freq_base": 2e6}),
        ("qwen2", "qwen2", {}),
        ("qwen3", "qwen3", {
            "attention.key_length": 32, "attention.value_length": 32, "rope.scaling.type": "yarn",
            "rope.scaling.factor": 4.0, "rope.scaling.original_context_length": 32,
        }),
        ("phi3", "phi3", {"attention.sliding_window": 7}),
        ("phi3, long", "phi3", {"rope.scaling.original_context_length": 16, "rope.scaling.attn_factor": 1.75**0.5}),
        ("gemma3", "gemma3", {
            "attention.key_length": 32, "attention.sliding_window": 5, "attention.sliding_window_pattern": 2,
            "rope.freq_base": 1e6,
        }),
    ],
)  # fmt: skip
def test_gguf_files(case, architecture, settings, tmp_path):
    model = saved(tmp_path, CASES[case])
    arrays = {name: weights.detach().numpy() for name, weights in model.named_parameters()}
    if case == "llama 3":
        arrays["rope_freqs.weight"] = divisors(CASES[case])
    if case == "phi3, long":
        arrays |= {"rope_factors_short.weight": np.float32(SHORT), "rope_factors_long.weight": np.float32(LONG)}
    settings = {f"{architecture}.{name}": value for name, value in settings.items()}
    path = language.save_gguf(tmp_path / "model.gguf", settings, arrays, architecture, config=CONFIG | CASES[case])
    assert_close(load(path).logits(PROMPT), logits_of(model, PROMPT))


def test_the_text_model_of_a_gemma_that_also_reads_images(tmp_path):
    import transformers

    eyes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.Gemma3Config(text_config=CONFIG | CASES["gemma3"], vision_config=eyes)
    model = randomized(transformers.Gemma3ForConditionalGeneration(config))
    model.save_pretrained(tmp_path)
    assert_close(last_logits(tmp_path), logits_of(model, PROMPT)[-1])


def test_smollm_gives_the_same_greedy_text():
    import torch
    import transformers

    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    tokenizer, writer = transformers.AutoTokenizer.from_pretrained(name), webnn.load_language_model(f"hf://{name}")
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    messages = []
    for question, penalty in ("Why is the sky blue?", 1.0), ("Écris « merci » en japonais 🙂", 1.3):
        messages.append({"role": "user", "content": question})
        inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
        whole = model.generate(**inputs, max_new_tokens=32, do_sample=False, repetition_penalty=penalty)[0].tolist()
        answer = finished(writer.generate(messages, max_tokens=32, repetition_penalty=penalty))
        assert answer.prompt_tokens == inputs["input_ids"][0].tolist()
        assert answer.text == tokenizer.decode(whole[len(answer.prompt_tokens) :], skip_special_tokens=True)
        messages.append({"role": "assistant", "content": answer.text})
    assert answer.cached_tokens > 32


@pytest.mark.parametrize("seed", range(8))
def test_the_filters_keep_the_same_tokens(seed):
    import torch
    import transformers

    from webnn.generation.sampling import Sampler, Sampling

    numbers = np.random.default_rng(seed)
    logits, prompt = numbers.standard_normal(5000, np.float32) * 4, numbers.integers(0, 5000, 900).tolist()
    top_k, top_p, min_p = [(6, 1.0, 0.0), (0, 0.6, 0.0), (0, 1.0, 0.1), (9, 0.8, 0.05)][seed % 4]
    steps = [transformers.RepetitionPenaltyLogitsProcessor(1.2), transformers.TemperatureLogitsWarper(0.9)]
    steps += [transformers.TopKLogitsWarper(top_k or 5000), transformers.TopPLogitsWarper(top_p)]
    steps += [transformers.MinPLogitsWarper(min_p)]
    scores = transformers.LogitsProcessorList(steps)(torch.tensor([prompt]), torch.tensor(logits[None]))[0]
    sampling = Sampling(0.9, top_k, top_p, min_p, 1.2)
    drawn = {Sampler(sampling, number, prompt).choose(logits.copy()) for number in range(800)}
    assert drawn == set(np.flatnonzero(scores.isfinite()).tolist())
