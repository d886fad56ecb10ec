import cProfile
import pstats
import sys
import tracemalloc
from contextlib import suppress
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from support.links import symlink
from support.onnx_text import floats, parse

import webnn
from webnn.importers import read_model
from webnn.reference import evaluate

WEIGHTS = floats(512, 512)


def weighted():
    model = parse("g (float[1,512] x) => (float[1,512] y) { y = MatMul(x, w) }")
    model.graph.initializer.append(numpy_helper.from_array(WEIGHTS, "w"))
    return model


def weights_of(source):
    return read_model(source).graph.nodes[0]["b"].array


def save_apart(path, location="weights.bin", **place):
    """Saves the model with a note of where its weights are, but not the weights."""
    model = weighted()
    (tensor,) = model.graph.initializer
    tensor.ClearField("raw_data")
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in {"location": location, **place}.items():
        tensor.external_data.add(key=key, value=str(value))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(model.SerializeToString())
    return path


@pytest.mark.parametrize("form", ["raw_data", "float_data", "node"])
def test_weights_stay_in_the_file(tmp_path, form):
    model = weighted()
    if form == "float_data":
        model.graph.initializer[0].CopyFrom(helper.make_tensor("w", TensorProto.FLOAT, WEIGHTS.shape, WEIGHTS))
    elif form == "node":
        model.graph.node.insert(0, helper.make_node("Constant", [], ["w"], value=model.graph.initializer.pop()))
    onnx.save(model, path := tmp_path / "model.onnx")
    weights_of(model)
    tracemalloc.start()
    array = weights_of(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < WEIGHTS.nbytes / 4
    assert np.array_equal(array, WEIGHTS)
    assert np.array_equal(weights_of(path.read_bytes()), WEIGHTS)


def test_external_data_may_lie_beyond_two_gigabytes(tmp_path):
    with (tmp_path / "weights.bin").open("wb") as file:
        file.seek(2**31 + 8)
        file.write(WEIGHTS.tobytes())
    assert np.array_equal(weights_of(save_apart(tmp_path / "model.onnx", offset=2**31 + 8)), WEIGHTS)


@pytest.mark.parametrize("way", ["parent", "absolute", "link", "linked folder"])
def test_external_data_cannot_lie_outside_the_folder(tmp_path, way):
    WEIGHTS.tofile(outside := tmp_path / "private.bin")
    location = {"parent": "../private.bin", "absolute": outside, "link": "link", "linked folder": "up/private.bin"}[way]
    path = save_apart(tmp_path / "model" / "model.onnx", location)
    if way in ("link", "linked folder"):
        symlink(outside, path.parent / "link")
        symlink(tmp_path, path.parent / "up")
    with pytest.raises(webnn.OperationError, match="outside the model's folder"):
        read_model(path)


def test_the_links_of_the_hugging_face_cache_are_followed(tmp_path):
    repository = tmp_path / "models--owner--name"
    snapshot = repository / "snapshots" / "revision" / "onnx"
    for folder in snapshot, tmp_path / "blobs" / "ab":
        folder.mkdir(parents=True)
    symlink(save_apart(repository / "blobs" / "1"), snapshot / "model.onnx")
    WEIGHTS.tofile(tmp_path / "blobs" / "ab" / "2")
    symlink(tmp_path / "blobs" / "ab" / "2", repository / "blobs" / "2")
    symlink(repository / "blobs" / "2", snapshot / "weights.bin")
    assert np.array_equal(weights_of(snapshot / "model.onnx"), WEIGHTS)


def test_a_hub_address_fetches_external_data_too(tmp_path, monkeypatch):
    save_apart(tmp_path / "onnx" / "model.onnx")
    WEIGHTS.tofile(tmp_path / "onnx" / "weights.bin")
    asked = []

    def download(repository, name, revision):
        asked.append((repository, name, revision))
        return str(tmp_path / name)

    monkeypatch.setitem(sys.modules, "huggingface_hub", SimpleNamespace(hf_hub_download=download))
    assert np.array_equal(weights_of("hf://owner/name@v2/onnx/model.onnx"), WEIGHTS)
    assert asked == [("owner/name", "onnx/model.onnx", "v2"), ("owner/name", "onnx/weights.bin", "v2")]


@pytest.mark.parametrize(
    "address",
    [
        "owner/name/model.onnx",
        "owner/name@refs/pr/1/onnx/model.onnx",
        "owner/name@refs%2Fpr%2F1/model.onnx",
        "owner/name@refs/convert/v1.2/model.onnx",
        "owner/name@refs/heads/model.onnx",
        "owner/name@my%20branch%2Ftwo/a%20b/model@2.onnx",
        "owner/name/at@2/model.onnx",
        "models/owner/name@main/model.onnx",
        "spaces/owner/name/model.onnx",
        "datasets/owner/name@refs/pr/20/model.onnx",
        "datasets-owner/name/model.onnx",
    ],
)
def test_a_hub_address_means_what_the_hub_says(address, tmp_path, monkeypatch):
    hub = pytest.importorskip("huggingface_hub")
    save_apart(tmp_path / "model.onnx")
    WEIGHTS.tofile(tmp_path / "weights.bin")
    asked = []

    def download(repository, name, revision, repo_type="model"):
        asked.append((repo_type, repository, revision, name))
        return str(tmp_path / ("weights.bin" if name.endswith(".bin") else "model.onnx"))

    monkeypatch.setattr(hub, "hf_hub_download", download)
    assert np.array_equal(weights_of(f"hf://{address}"), WEIGHTS)
    parsed = hub.parse_hf_uri(f"hf://{address}")
    assert asked[0] == (parsed.type, parsed.id, parsed.revision, parsed.path_in_repo)
    assert asked[1][:3] == asked[0][:3]


@pytest.mark.parametrize("address", ["owner", "spaces/owner/name@refs/pr/1", "owner/name@/x", "datasets/owner/name"])
def test_a_hub_address_must_name_a_file(address):
    with pytest.raises(TypeError, match="names no file"):
        read_model(f"hf://{address}")


def test_a_bucket_is_refused():
    with pytest.raises(webnn.NotSupportedError, match="bucket"):
        read_model("hf://buckets/owner/name/model.onnx")


def test_missing_or_short_external_data(tmp_path):
    path = save_apart(tmp_path / "model.onnx")
    with pytest.raises(webnn.OperationError, match=r"weights\.bin, which is missing"):
        read_model(path)
    with pytest.raises(webnn.OperationError, match="load it by its path"):
        read_model(path.read_bytes())
    WEIGHTS[:100].tofile(tmp_path / "weights.bin")
    with pytest.raises(webnn.OperationError, match=r"(?s)takes bytes.*download or export it again"):
        read_model(path)


@pytest.mark.parametrize(
    ("content", "advice"),
    [
        (b"", "it is empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"PK\x03\x04\x00\x00", "export the model to ONNX"),
        (b"<!DOCTYPE html>", "web page"),
        (b"\x14\x00\x00\x00ORTM", "ONNX Runtime's own format"),
        (b'\x40\x00\x00\x00\x00\x00\x00\x00{"w"', "safetensors"),
        (weighted().SerializeToString()[:5000], "bytes early"),
    ],
    ids=["empty", "pointer", "zip", "page", "ort", "weights", "cut"],
)
def test_a_file_that_is_no_model(tmp_path, content, advice):
    (tmp_path / "model.onnx").write_bytes(content)
    with pytest.raises(webnn.OperationError, match=advice):
        read_model(tmp_path / "model.onnx")


def test_a_path_that_is_no_file(tmp_path):
    with pytest.raises(FileNotFoundError, match="pass the path"):
        read_model(tmp_path / "absent.onnx")
    with pytest.raises(IsADirectoryError, match=r"did you mean .*model\.onnx"):
        read_model(save_apart(tmp_path / "model.onnx").parent)


def test_all_unsupported_operators_are_listed_at_once():
    model = parse(
        """g (float x, bool c) => (float y) { a = Frobnicate(x)  b = local.Wrapped(a)
          y = If(c) <then_branch = t () => (float r) { r = other.Hidden(b) }, else_branch = e () => (float b) { }> }
        <domain: "local", opset_import: ["" : 21]> Wrapped (p) => (q) { q = StringSplit(p) }"""
    )
    with pytest.raises(webnn.NotSupportedError, match=r"(?s)Frobnicate.*Hidden \(other.*StringSplit"):
        read_model(model)


@pytest.mark.skipif(not onnx.defs.has("Pack"), reason="this version of onnx has no Pack")
def test_attributes_for_which_a_schema_has_no_body():
    with pytest.raises(webnn.OperationError, match=r"Pack.*bits"):
        read_model(parse("g (uint8[8] x) => (uint8[?] y) { y = Pack<bits=99>(x) }", opset=29))


def doubling_functions(depth):
    header = '<domain: "local", opset_import: ["" : 21, "local" : 1]>'
    calls = [f"{header} F{n} (p) => (q) {{ h = local.F{n + 1}(p)  q = local.F{n + 1}(h) }}" for n in range(depth)]
    return "\n".join(
        ["g (float x) => (float y) { y = local.F0(x) }", *calls, f"{header} F{depth} (p) => (q) {{ q = Neg(p) }}"]
    )


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        (doubling_functions(30), "the limit is 1000000"),
        (doubling_functions(2).replace("Neg", "local.F0"), "recurses"),
        ("g () => (float y) <int64[2] s = {2000000000, 2000000000}> { y = ConstantOfShape(s) }", r"2\*\*40"),
        (f"g (float[{','.join('1' * 33)}] x) => (float y) {{ y = Neg(x) }}", "the limit is 32"),
    ],
    ids=["nodes", "recursion", "size", "rank"],
)
def test_limits(text, limit):
    with pytest.raises(webnn.NotSupportedError, match=limit):
        read_model(parse(text))


def test_the_work_of_importing_grows_linearly():
    def calls(count):
        nodes = " ".join(f"v{n + 1} = Add(v{n}, v{n // 2})" for n in range(count))
        model = parse(f"g (float[N] v0) => (float[N] v{count}) {{ {nodes} }}")
        with cProfile.Profile() as profile:
            read_model(model)
        return pstats.Stats(profile).total_calls

    calls(1)
    assert calls(1000) < 10.5 * calls(100)


VARIED = """g (float[1,2,N,4] x, int64 n) => (float y, float z)
<float[2,2,1,1] w = {1, 2, 3, 4}, int64[2] shape = {0, -1}, int64[1] one = {1}, int64[8] pads = {0,0,1,1,0,0,1,1}> {
  padded = Pad<mode="reflect">(x, pads)  c = Conv<strides=[1,2], auto_pad="SAME_UPPER">(padded, w)
  p = MaxPool<kernel_shape=[2,2], ceil_mode=1>(c)  flat = Reshape(p, shape)  best, at = TopK(flat, one)
  y = Einsum<equation="ij,kj->ik">(flat, flat)
  z = Loop(n, "", best) <body = b (int64 i, bool go, float[?,?] v) => (bool go, float[?,?] u) {
    e = Celu(v)  u = Concat<axis=1>(e, best) }> }"""


@pytest.mark.parametrize("trials", [600, pytest.param(6000, marks=pytest.mark.full)])
def test_damaged_files_load_or_give_an_error(trials):
    whole = parse(VARIED).SerializeToString()
    assert evaluate(read_model(whole).graph, {"x": floats(1, 2, 3, 4), "n": 2})["z"].shape == (1, 3)
    random = np.random.default_rng(trials)
    for _ in range(trials):
        damaged = np.frombuffer(whole, np.uint8).copy()
        damaged[random.integers(len(whole), size=2)] = random.choice([0, 1, 2, 7, 127, 255, random.integers(256)], 2)
        with suppress(webnn.OperationError, webnn.NotSupportedError):
            read_model(damaged.tobytes())
