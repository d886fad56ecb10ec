import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import language
from support.language import END, finished, greedy, load, random_tokens, save_llama, written

import webnn
from webnn.generation import decoder, scheduling
from webnn.generation.sampling import Sampler

PROMPT = random_tokens(9)
LONG_ROPE = {
    "original_max_position_embeddings": 12,
    "rope_scaling": {"type": "longrope", "short_factor": [1] * 8, "long_factor": [5] * 8},
}
GENAI_EDITS = {
    "genai, window": [("do_rotary = 1", "do_rotary = 1, local_window_size = 5")],
    "genai, sliding cache": [("do_rotary = 1", "do_rotary = 1, local_window_size = 5, sliding_window_cache = 1")],
    "genai, long rope": [
        ("total, cosines, sines)", "total, cos_cache, sin_cache)"),
        (
            "total = Cast",
            """switch = Constant <value_int = 12> ()
            is_long = Greater(width, switch)
            cos_cache, sin_cache = If(is_long) <
                then_branch = long () => (a, b) { a = Identity(cosines) b = Neg(sines) },
                else_branch = short () => (c, d) { c = Identity(cosines) d = Identity(sines) }>
            total = Cast""",
        ),
    ],
    # One scale serves a whole tensor, and so every row of a batch.
    "genai, dynamic int8": [
        ("hidden = Add", "levels, step, zero = DynamicQuantizeLinear(attended)\n hidden = Add"),
        ("hidden = Add(x, attended)", "rounded = DequantizeLinear(levels, step, zero)\n hidden = Add(x, rounded)"),
    ],
}
on_the_cpu = pytest.mark.full


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_llama(tmp_path_factory.mktemp("llama"))


@pytest.fixture(scope="module")
def shared_writer(folder):
    return load(folder)


@pytest.fixture
def writer(shared_writer):
    shared_writer.forget()
    return shared_writer


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(decoder, "_TOKENS_AT_ONCE", 4)


def source_of(kind, folder):
    if (form := kind.partition(",")[0]) in language.ONNX_DECODERS:
        language.save_description(folder, {"n_positions": 128, "eos_token_id": END})
        language.save_onnx(folder / "onnx" / "model.onnx", form, edits=GENAI_EDITS.get(kind, ()))
        return folder
    if kind == "gguf":
        return language.save_gguf(folder / "model.gguf", format="Q4_0")
    settings = {"window": {"model_type": "mistral", "sliding_window": 5}, "long rope": LONG_ROPE, "llama": {}}
    return save_llama(folder, settings[kind])


def test_an_answer_is_the_greedy_continuation_of_its_template(writer):
    answer = written(writer, "hello", 4)
    assert answer.prompt_tokens == [language.USER, 262, ord("o"), END, language.ASSISTANT]
    assert answer.tokens == greedy(writer, answer.prompt_tokens, 4)
    assert (answer.text, answer.finish_reason) == (writer.decode(answer.tokens).rstrip("\ufffd"), "max_tokens")
    assert writer.model.outputs["logits"].shape[1:] == (1, language.VOCABULARY)


def test_end_tokens_min_tokens_and_the_models_own_limits(writer, tmp_path):
    first, second, third = written(writer, PROMPT, 3).tokens
    other = load(save_llama(tmp_path, eos_token_id=[third, 9999], max_new_tokens=4))
    assert other.end_tokens == {third, END}
    answer = finished(other.generate(PROMPT))
    assert (answer.tokens, answer.finish_reason) == ([first, second], "end")
    assert len(finished(other.generate(PROMPT, min_tokens=4)).tokens) == 4
    assert finished(other.generate(PROMPT, max_tokens=0)).finish_reason == "max_tokens"


def test_a_stop_string_is_left_out_and_a_near_miss_is_not(writer):
    text = written(writer, PROMPT, 8).text
    answer = written(writer, PROMPT, 8, stop=["never", text[2:4]])
    assert (answer.text, answer.finish_reason) == (text[:2], "stop")
    assert written(writer, PROMPT, 8, stop=f"{text[-1]}never").text == text


def test_the_models_own_sampling_applies_unless_a_call_says_otherwise(writer, tmp_path):
    settings = {"temperature": 3.0, "top_k": 20, "repetition_penalty": 1.5}
    other = load(save_llama(tmp_path, do_sample=True, **settings))
    drawn, likeliest = written(other, PROMPT, 4, seed=1).tokens, written(writer, PROMPT, 4).tokens
    assert drawn == written(writer, PROMPT, 4, seed=1, **settings).tokens != written(other, PROMPT, 4, seed=2).tokens
    assert written(other, PROMPT, 4, temperature=0, repetition_penalty=1).tokens == likeliest
    assert written(writer, PROMPT, 4, top_k=200, seed=3).tokens != likeliest


@pytest.mark.parametrize("samples", [False, True])
def test_a_model_that_says_greedy_by_top_k_still_obeys_a_temperature(samples, writer, tmp_path):
    other = load(save_llama(tmp_path, do_sample=samples, top_k=1))
    for options in {}, {"temperature": 3.0, "seed": 1}:
        assert written(other, PROMPT, 4, **options).tokens == written(writer, PROMPT, 4, **options).tokens


def test_a_continuation_repeats_nothing_of_a_character_that_was_spelled_in_bytes(tmp_path):
    definition = language.tokenizer_definition(pre_tokenizer=None, decoder={"type": "ByteFallback"})
    vocabulary = {f"<0x{byte:02X}>": byte for byte in range(256)} | dict(zip(language.SPECIAL, range(END, 260)))
    definition["model"] = {"type": "BPE", "vocab": vocabulary, "merges": [], "byte_fallback": True}
    save_llama(tmp_path, template=None, suppress_tokens=[id for id in range(language.VOCABULARY) if id != ord("a")])
    language.write_json(tmp_path / "tokenizer.json", definition)
    assert written(load(tmp_path), "日本", 2).text == "aa"


def test_a_prompt_beyond_the_context_is_an_error_and_an_answer_ends_there(tmp_path):
    writer = load(save_llama(tmp_path, {"max_position_embeddings": 10}))
    for length in 10, 13:
        with pytest.raises(webnn.PromptTooLongError, match=f"has {length} tokens, but the model's context holds 10"):
            writer.generate(random_tokens(length))
    answer = written(writer, PROMPT, 5)
    assert (len(answer.tokens), answer.finish_reason) == (1, "context")


def test_a_model_without_a_template_continues_a_string(tmp_path):
    writer = load(save_llama(tmp_path, template=None))
    assert writer.generate("x<|end|>").prompt_tokens == list(b"x<|end|>")
    with pytest.raises(webnn.NotSupportedError, match="no chat template"):
        writer.generate([{"role": "system", "content": "x"}])
    with pytest.raises(TypeError, match="empty"):
        writer.generate("")


@pytest.mark.parametrize(
    "options",
    [
        {"temperature": -1}, {"temperature": float("nan")}, {"top_p": 1.5}, {"top_k": 2.5}, {"min_p": "0.1"},
        {"repetition_penalty": 0}, {"max_tokens": -1}, {"min_tokens": 3, "max_tokens": 2}, {"seed": 0.5},
        {"stop": [""]}, {"stop": 3}, {"variables": ["x"]}, {"max_new_tokens": 3},
    ],
)  # fmt: skip
def test_a_bad_option_is_named(writer, options):
    with pytest.raises(TypeError, match=next(iter(options))):
        writer.generate("x", **options)


@pytest.mark.parametrize("token", [-1, language.VOCABULARY])
def test_an_unknown_token_is_refused(writer, token):
    with pytest.raises(TypeError, match=f"the token {token}"):
        writer.generate([1, token])
    with pytest.raises(TypeError, match=f"the token {token}"):
        writer.decode([1, token])


def test_only_text_is_encoded(writer):
    with pytest.raises(TypeError, match="takes a string"):
        writer.encode(b"x")


def test_an_interrupted_answer_says_so_and_leaves_its_cache(writer, monkeypatch):
    def interrupt(*arguments, **options):
        raise KeyboardInterrupt

    answer = writer.generate(PROMPT, min_tokens=9)
    next(answer)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(writer.model, "run", interrupt)
        list(answer)
    with pytest.raises(webnn.InvalidStateError, match="interrupted"):
        next(answer)
    longer = [*PROMPT, *answer.tokens, 7]
    following = written(writer, longer, 2)
    assert (following.cached_tokens, following.tokens) == (len(longer) - 2, greedy(writer, longer, 2))


@on_the_cpu
@pytest.mark.parametrize("kind", ["llama", "window", "long rope", "genai, long rope", *language.ONNX_DECODERS])
def test_pieces_and_shared_beginnings_change_nothing(kind, tmp_path, request):
    source = source_of(kind, tmp_path)
    whole = load(source, "cpu")
    request.getfixturevalue("small_pieces")
    writer, numbers, sequence, reused = load(source, "cpu"), np.random.default_rng(0), [], 0
    for turn in range(25):
        kept = len(sequence) if turn % 3 == 1 else numbers.integers(0, len(sequence) + 1)
        prompt = sequence[:kept] + random_tokens(numbers.integers(kept == 0, 10), turn)
        answer = written(writer, prompt, 4)
        assert answer.tokens == greedy(whole, prompt, 4), turn
        sequence, reused = prompt + answer.tokens, reused + answer.cached_tokens
    assert reused > 50 or kind in ("merged", "without a cache")


@on_the_cpu
def test_each_form_of_an_onnx_decoder_writes_the_same(tmp_path):
    writers = [load(source_of(kind, tmp_path / kind), "cpu") for kind in language.ONNX_DECODERS]
    assert len({tuple(written(writer, PROMPT, 12).tokens) for writer in writers}) == 1
    assert {(writer.model.outputs["logits"].shape[1], writer.context_length) for writer in writers} == {(1, 128)}


@on_the_cpu
@pytest.mark.parametrize("kind", ["llama", "gguf", "window", "long rope", *language.ONNX_DECODERS, *GENAI_EDITS])
def test_each_prompt_of_a_batch_gives_what_it_would_alone(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(scheduling, "_MOST_ROWS", 5)
    writer = load(source_of(kind, tmp_path), "cpu")
    prompts = [random_tokens(length, length) for length in (3, 124, 70, 1, 5, 100, 20, 63)]
    options = {"max_tokens": 40, "temperature": 0.8, "seed": 5, "repetition_penalty": 1.1, "stop": ["a", "b", "c"]}
    alone = [finished(writer.generate(prompt, **options)) for prompt in prompts]
    assert len({len(answer.tokens) for answer in alone}) > 2
    rows, run = [], decoder.Stream.run
    monkeypatch.setattr(decoder.Stream, "run", lambda self, ids, *rest: rows.append(len(ids)) or run(self, ids, *rest))
    together = writer.generate_batch(prompts, **options)
    for answer, expected in reversed(list(zip(together, alone))):
        assert (finished(answer).tokens, answer.finish_reason) == (expected.tokens, expected.finish_reason)
    assert (max(rows) == 1) == (kind in ("without a cache", "genai, dynamic int8"))


@on_the_cpu
@pytest.mark.parametrize("kind, weights", [("llama", "int4"), ("genai", "int8"), ("Q4_0", None)])
def test_a_batch_rounds_each_row_as_it_would_alone(kind, weights, tmp_path, monkeypatch):
    source = language.save_gguf(tmp_path / "x.gguf", format=kind) if kind == "Q4_0" else source_of(kind, tmp_path)
    writer, prompts, seen = load(source, "cpu", weights=weights), [PROMPT, random_tokens(20, 1)], {}
    monkeypatch.setattr(Sampler, "choose", lambda self, logits, _: seen.setdefault(self, []).append(logits) or 7)
    for group in prompts[:1], prompts[1:], prompts:
        list(map(finished, writer.generate_batch(group, max_tokens=4)))
    alone, together = np.split(np.array(list(seen.values())), 2)
    np.testing.assert_allclose(together, alone, atol=1e-4)


@on_the_cpu
def test_a_sliding_cache_writes_what_a_whole_one_does(tmp_path):
    sliding, whole = (load(source_of(f"genai, {kind}", tmp_path / kind), "cpu") for kind in ("sliding cache", "window"))
    for prompt in PROMPT, PROMPT[:3]:
        assert (answer := written(sliding, prompt, 12)).tokens == greedy(whole, prompt, 12)
    assert answer.cached_tokens == 2


@on_the_cpu
def test_answers_may_be_interleaved_and_on_several_threads(folder):
    writer = load(folder, "cpu")
    prompts = [[*PROMPT, *random_tokens(number % 3, number)] for number in range(8)]
    expected = [greedy(writer, prompt, 20) for prompt in prompts]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda prompt: written(writer, prompt, 20).tokens, prompts)) == expected
    first = writer.generate(PROMPT, min_tokens=20, max_tokens=20)
    next(first)
    second = writer.generate([*PROMPT, *first.tokens[:-1], 7], min_tokens=9, max_tokens=9)
    list(zip(second, first))
    list(first), list(second)
    assert (first.tokens, second.tokens) == (expected[0], greedy(writer, second.prompt_tokens, 9))


@on_the_cpu
def test_the_same_prompt_is_not_read_again(folder):
    writer = load(folder, "cpu")
    first, second = (written(writer, PROMPT, 9, temperature=1, seed=0) for _ in range(2))
    assert (second.tokens, second.cached_tokens) == (first.tokens, len(PROMPT))
    writer.forget()
    assert written(writer, PROMPT, 1).cached_tokens == 0


@on_the_cpu
@pytest.mark.parametrize("weights, error", [("int8", 0.06), ("int4", 0.4)])
@pytest.mark.parametrize("kind", ["llama", "tied", "genai"])
def test_weights_are_quantised_on_request(kind, weights, error, tmp_path):
    # Smaller weights, since sharp attention would magnify any error.
    arrays = {name: array / array.ndim**2 for name, array in language.llama_weights().items()}
    if kind == "tied":
        del arrays["lm_head.weight"]
    source = (
        source_of(kind, tmp_path) if kind == "genai" else save_llama(tmp_path, {"tie_word_embeddings": True}, arrays)
    )
    small, exact = load(source, "cpu", weights=weights), load(source).logits(PROMPT)
    assert 1e-4 < np.linalg.norm(small.logits(PROMPT) - exact) / np.linalg.norm(exact) < error
    products = [node for node in small.model.graph.nodes if "matmul" in node.operator.name]
    assert [node["bits"] for node in products] == [int(weights[3:])] * (len(products) - 1) + [8]


@on_the_cpu
def test_a_writer_stays_what_was_loaded_and_pickles(tmp_path):
    source = save_llama(tmp_path / "model")
    writer = load(source, "cpu")
    expected = written(pickle.loads(pickle.dumps(writer)), "<|end|>", 5).tokens
    for path in source.iterdir():
        path.unlink()
    assert [finished(each).tokens for each in writer.generate_batch(["<|end|>"] * 2, max_tokens=5)] == [expected] * 2


def test_every_form_of_a_model_rounds_its_weights_alike(folder):
    """Otherwise perplexity would be that of other weights than those that write."""
    writer = load(folder, weights="int4")
    last = writer.model.run({"input_ids": [PROMPT]}, state=writer.model.new_state())["logits"][0, -1]
    np.testing.assert_allclose(writer.logits(PROMPT)[-1], last, atol=1e-4)
