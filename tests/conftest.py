import os
import zlib

import pytest
from support.shared import absent_sets

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("WEBNN_VERIFY", "1")

OPT_IN = {
    "full": "slow, or needs downloads or optional packages; CI runs these",
    "webgpu": "needs a device for WebGPU, such as the software one of .ci/webgpu",
    "clients": "needs the libraries that .ci/clients installs",
    "pytorch": "needs PyTorch and the libraries that .ci/pytorch installs",
    "manual": "needs hardware, programs or time that CI lacks",
}


def pytest_addoption(parser):
    for name, meaning in OPT_IN.items():
        parser.addoption(f"--{name}", action="store_true", help=f"also run tests marked {name}: {meaning}")
    parser.addoption(
        "--emulate",
        metavar="TARGET",
        help="run the CPU's code for one of emulation.TARGETS in QEMU, or for WebAssembly's in Node",
    )
    sample = "run only COUNT of the tests whose names start with PREFIX, the same ones each time"
    parser.addoption("--sample", action="append", default=[], metavar="COUNT:PREFIX", help=sample)


def pytest_configure(config):
    if target := config.getoption("emulate"):
        from support.emulation import stand_in_for_the_host

        stand_in_for_the_host(target)
    for name, meaning in OPT_IN.items():
        config.addinivalue_line("markers", f"{name}: {meaning}")


def pytest_collection_modifyitems(config, items):
    left_out = [name for name in OPT_IN if not config.getoption(name)]
    unwanted = {item for item in items if any(item.get_closest_marker(name) for name in left_out)}
    for count, prefix in (sample.split(":", 1) for sample in config.getoption("sample")):
        candidates = [item for item in items if item.nodeid.startswith(prefix) and item not in unwanted]
        unwanted.update(sorted(candidates, key=lambda item: zlib.crc32(item.nodeid.encode()))[int(count) :])
    config.hook.pytest_deselected(items=list(unwanted))
    items[:] = [item for item in items if item not in unwanted]


def pytest_terminal_summary(terminalreporter):
    if lines := absent_sets():
        terminalreporter.section("NOT TESTED: outside test sets are absent (see CONTRIBUTING.md)", red=True, bold=True)
        for line in lines:
            terminalreporter.line(line)


@pytest.fixture(autouse=True, scope="session")
def _private_cache(tmp_path_factory):
    os.environ["WEBNN_CACHE"] = str(tmp_path_factory.mktemp("cache"))
