import os

import pytest
from support import browsers, exported, mil

import webnn


@pytest.fixture
def xla():
    return webnn.create_context("xla", fallback=False)


@pytest.fixture
def moving_xla():
    return webnn.create_context("xla")


@pytest.fixture
def coreml(monkeypatch):
    mil.pretend_macos(monkeypatch)
    return webnn.create_context("coreml")


@pytest.fixture
def mlpackage(tmp_path):
    return exported.through(tmp_path, ".mlpackage", mil.run_package)


@pytest.fixture
def onnxruntime():
    return webnn.create_context("onnxruntime", threads=1)


@pytest.fixture
def qnn():
    return webnn.create_context("qnn")


@pytest.fixture
def onnx_file(tmp_path):
    return exported.through(tmp_path, ".onnx", exported.run_with_onnx_runtime)


@pytest.fixture
def mlir_file(tmp_path):
    return exported.through(tmp_path, ".mlir", exported.run_with_xla)


@pytest.fixture
def iree(tmp_path):
    return exported.through(tmp_path, ".mlir", exported.run_with_iree)


@pytest.fixture
def node(tmp_path):
    return exported.through(tmp_path, ".js", browsers.run_with_node)


@pytest.fixture(scope="session")
def served(tmp_path_factory):
    return tmp_path_factory.mktemp("served")


@pytest.fixture(scope="session")
def browser(served):
    if not (executable := os.environ.get("WEBNN_CHROMIUM")):
        pytest.skip("set WEBNN_CHROMIUM to a Chromium that has WebNN")
    with browsers.chromium(executable, served) as running:
        yield running


@pytest.fixture
def chromium(browser, served):
    return exported.through(served, ".js", browser.run)


@pytest.fixture
def gpu():
    try:
        return webnn.create_context("xla", device="gpu", fallback=False)
    except webnn.NotSupportedError as error:
        pytest.skip(str(error))


@pytest.fixture
def context(request):
    """One of the contexts above, named by `support.exported.on`."""
    return request.getfixturevalue(request.param)
