import os
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest
from support import processes

from webnn.concurrency import COMPILING, STARTING, Task

PATCHES = {
    "gevent": "import gevent.monkey; gevent.monkey.patch_all()",
    "eventlet": "import eventlet; eventlet.monkey_patch()",
}
LOAD = "import webnn; webnn.load(sys.argv[1], webnn.create_context(threads=3))"
SERVE = """
import os, threading, numpy as np, webnn

def serve(threads):
    model = webnn.load(sys.argv[1], webnn.create_context(threads=threads))
    sums.append(float(model.run({"x": np.ones((20_000, 512), np.float32)}, timeout=200)["y"][-1, -1]))

sums = []
greenlets = [threading.Thread(target=serve, args=[threads]) for threads in (2, 2, 3)]
for greenlet in greenlets:
    greenlet.start()
for greenlet in greenlets:
    greenlet.join()
if not (child := os.fork()):
    serve(2)
    os._exit(sums[-1] != 512 or len(os.listdir("/proc/self/task")) < 3)
print(sums, os.waitpid(child, 0)[1])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="forks, and reads /proc")
@pytest.mark.parametrize("library", PATCHES)
@pytest.mark.parametrize("order", ["patched first", pytest.param("loaded first", marks=pytest.mark.full)])
def test_greenlets_load_run_and_fork(library, order, tmp_path):
    if not find_spec(library):
        pytest.skip(f"needs {library}")
    text = "m (float[n, 512] x) => (float[n, 512] y) { y = MatMul(x, w) }"
    path = processes.saved_model(tmp_path / "m.onnx", text, w=np.ones((512, 512), np.float32))
    script = "\n".join(["import sys", LOAD if order == "loaded first" else "", PATCHES[library], SERVE])
    environment = {**os.environ, "PYTHONWARNINGS": "ignore"}
    done = subprocess.run(
        [sys.executable, "-c", script, path], env=environment, capture_output=True, text=True, timeout=200
    )
    assert (done.stdout, done.returncode) == ("[512.0, 512.0, 512.0] 0\n", 0), done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize("lock", [COMPILING, STARTING])
def test_the_locks_keep_other_threads_out(lock):
    with lock:
        assert Task(lambda: lock.acquire(blocking=False)).result() is False
