"""A decoder that is exported keeps its fused attention, and can still start from an empty state."""

import numpy as np
import onnx
import onnx.parser
import pytest
from support.decoders import DECODERS, PADDED_RUNS, USUAL_RUNS, decoder, decoder_feeds
from support.onnx_text import floats

import webnn


def on_reference(source):
    return webnn.load(source, webnn.create_context("reference"))


def exported(source, folder):
    webnn.export(on_reference(source), path := folder / "decoder.onnx")
    return path, [node.op_type for node in onnx.load(path).graph.node]


def assert_same(source, path, runs, dtype=np.float32):
    original, again = on_reference(source), on_reference(path)
    for run in runs:
        feeds = decoder_feeds(*run, dtype)
        for ours, expected in zip(again.run(feeds).values(), original.run(feeds).values(), strict=True):
            np.testing.assert_allclose(ours, expected, atol=1e-5)


def edited(source, old, new):
    text = onnx.printer.to_text(source)
    assert old in text
    return onnx.parser.parse_model(text.replace(old, new))


@pytest.mark.parametrize("options", DECODERS, ids=str)
def test_group_query_attention_is_written_as_it_was_read(tmp_path, options):
    source, dtype = decoder(**options), np.float16 if "dtype" in options else np.float32
    path, kinds = exported(source, tmp_path)
    assert kinds.count("GroupQueryAttention") == 1 and not {"MatMul", "Gather", "ScatterND"} & set(kinds)
    assert_same(source, path, USUAL_RUNS + PADDED_RUNS, dtype)
    session, feeds = pytest.importorskip("onnxruntime").InferenceSession(path), decoder_feeds(33, 27, [60], 60, dtype)
    for theirs, ours in zip(session.run(None, feeds), on_reference(source).run(feeds).values()):
        np.testing.assert_allclose(theirs, ours, atol=4e-3 if "dtype" in options else 1e-5)


@pytest.mark.full
def test_positions_of_its_own_keep_attention_spelled_out(tmp_path):
    source = edited(decoder(rotary=1), "total, cos, sin)", "total, cos, sin, places)")
    source.graph.input.append(onnx.helper.make_tensor_value_info("places", onnx.TensorProto.INT64, ["b", "s"]))
    path, kinds = exported(source, tmp_path)
    assert "GroupQueryAttention" not in kinds
    feeds = decoder_feeds(1, 7, [8], 8) | {"places": np.array([[30]])}
    np.testing.assert_allclose(on_reference(path).run(feeds)["y"], on_reference(source).run(feeds)["y"], atol=1e-5)


def test_queries_that_were_normalised_are_fused_too(tmp_path):
    source = edited(decoder(), "total, cos, sin)", 'total, "", "", "", "", "", "", "", gain, gain)')
    source.graph.initializer.append(onnx.numpy_helper.from_array(floats(32), "gain"))
    path, kinds = exported(source, tmp_path)
    assert kinds.count("GroupQueryAttention") == 1
    assert_same(source, path, USUAL_RUNS + PADDED_RUNS)


@pytest.mark.parametrize("softcap", [0.0, pytest.param(5.0, marks=pytest.mark.full)])
def test_a_state_starts_where_the_size_of_the_heads_was_left_open(tmp_path, softcap):
    source = edited(edited(decoder(), "p,32]", "p,f]"), "num_heads: int = 2", f"softcap = {softcap}, num_heads = 2")
    path, kinds = exported(source, tmp_path)
    assert ("GroupQueryAttention" in kinds) == (not softcap)
    feeds = {name: array for name, array in decoder_feeds(3, 0, [3], 3).items() if "past" not in name}
    results = [model.run(feeds, state=model.new_state())["y"] for model in map(on_reference, (source, path))]
    np.testing.assert_allclose(*results, atol=1e-5)
