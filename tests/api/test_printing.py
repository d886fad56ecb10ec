import webnn


def test_graphs_and_models_print_what_they_hold(context, tmp_path):
    builder = webnn.MLGraphBuilder(context)
    inputs = [builder.input(name, ["n"]) for name in "abcde"]
    graph = builder.build({"joined": builder.concat(inputs, 0, label="join")})
    assert "c: float32[n], and 2 more) -> (joined: float32[5*n])" in repr(graph)
    assert 'concat([%a, %b, %c, %d, %e], 0)  # "join"' in str(graph)
    webnn.export(graph, tmp_path / "joined.onnx")
    lines = str(webnn.load(tmp_path / "joined.onnx", context)).splitlines()
    assert lines[0] == f"Model on {context.backend}"
    assert lines[-2:] == ["  input   e       float32[n]", "  output  joined  float32[5*n]"]
    graph.destroy()
    assert str(graph) == repr(graph)
