"""Compiles models into libraries, and runs them: through their `model.py`, or from a C program on some system."""

import importlib.util
import struct
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np

import webnn
from support.programs import package, program
from webnn.compiler.machine.standalone import MOST_AXES, TYPE_CODES, Status
from webnn.ir import DataType

_TENSOR = struct.Struct(f"<3q{MOST_AXES}q")
"""With the count of bytes in place of the address."""

# It makes the runs in one file, and writes each one's status and outputs, or its message, to another.
_PROGRAM = r"""
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include "model.h"

static const int itemsizes[] = {ITEMSIZES};
static FILE *results;

static int failed(model_status status) {
    int64_t words[] = {status, status ? (int64_t)strlen(model_last_error()) : 0};
    fwrite(words, sizeof words, 1, results);
    fwrite(model_last_error(), 1, words[1], results);
    return status;
}

int main(int argc, char **argv) {
    FILE *runs = fopen("runs", "rb");
    model_instance *model;
    model_state *state = NULL;
    model_tensor inputs[MODEL_INPUTS], outputs[MODEL_OUTPUTS];
    results = fopen("results", "wb");
    if (argc != 3 || failed(model_create(NULL, atoi(argv[1]), &model))) return 0;
    if (atoi(argv[2]) && model_create_state(model, &state)) return 1;
    while (fread(inputs, sizeof inputs, 1, runs)) {
        for (int at = 0; at < MODEL_INPUTS; at++) {
            size_t bytes = (size_t)inputs[at].data;
            if (fread(inputs[at].data = malloc(bytes), 1, bytes, runs) != bytes) return 1;
        }
        if (failed(model_run(model, state, inputs, outputs))) continue;
        for (int at = 0; at < MODEL_OUTPUTS; at++) {
            model_tensor copy = outputs[at];
            size_t bytes = itemsizes[copy.type];
            for (int axis = 0; axis < copy.rank; axis++) bytes *= copy.shape[axis];
            copy.data = (void *)bytes;
            fwrite(&copy, sizeof copy, 1, results);
            if (bytes) fwrite(outputs[at].data, 1, bytes, results);
        }
        model_release(model, outputs, MODEL_OUTPUTS);
    }
    model_destroy_state(state);
    model_destroy(model);
    return 0;
}
"""


class Failure(NamedTuple):
    status: Status
    message: str


class Machine(NamedTuple):
    target: str
    compiler: str
    launcher: tuple[str, ...] = ()


def arm(processor):
    launcher = "qemu-aarch64-static", "-L", "/usr/aarch64-linux-gnu", "-cpu", processor
    return Machine("linux-arm64", "aarch64-linux-gnu-gcc", launcher)


def emulated(processor):
    return Machine("linux-x86_64", "cc", ("qemu-x86_64-static", "-cpu", processor))


HERE = Machine(None, "cc")
MUSL = Machine("linux-x86_64", "musl-gcc")
WINDOWS = Machine("windows-x86_64", "x86_64-w64-mingw32-gcc", ("wine",))


def compiled(model, folder, **options):
    package("ziglang")
    webnn.compile(model, folder, **options)
    return folder


def imported(folder, name="model"):
    spec = importlib.util.spec_from_file_location(f"compiled_{abs(hash(folder))}_{name}", Path(folder, f"{name}.py"))
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def loaded(model, folder, threads=2, **options):
    return imported(compiled(model, folder, **options)).load(threads)


def build(folder, source, machine=HERE, libraries=("model",)):
    """Gives the command that runs the program."""
    path = Path(folder, Path(source).stem + ".exe")
    options = "-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic", "-L.", "-Wl,-rpath,$ORIGIN"
    command = [program(machine.compiler), source, *options, *(f"-l{name}" for name in libraries), "-o", path]
    subprocess.run(command, cwd=folder, check=True)
    return [*map(program, machine.launcher[:1]), *machine.launcher[1:], str(path)]


def output_of(command, folder):
    """Wine's services would keep a pipe open, so the output goes through a file."""
    with (log := Path(folder, "log")).open("w") as file:
        done = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, stdout=file, stderr=file, timeout=300)
    assert done.returncode == 0, log.read_text()
    return log.read_text()


def run_from_c(folder, model, runs, machine=HERE, threads=2, state=False):
    """The outputs or the `Failure` of each run, or else the one of creating the model."""
    itemsizes = ", ".join(f"[{code}] = {dtype.itemsize}" for dtype, code in TYPE_CODES.items())
    Path(folder, "runs.c").write_text(_PROGRAM.replace("ITEMSIZES", itemsizes))
    with Path(folder, "runs").open("wb") as file:
        for feeds in runs:
            arrays = [feeds.get(name) for name in model.inputs]
            file.writelines(bytes(_TENSOR.size) if array is None else _tensor(array) for array in arrays)
            file.writelines(array.tobytes() for array in arrays if array is not None)
    output_of([*build(folder, "runs.c", machine), str(threads), str(int(state))], folder)
    with Path(folder, "results").open("rb") as file:
        return _failure(file) or [_failure(file) or _outputs(file, model.outputs) for _ in runs]


def _tensor(array):
    shape = (*array.shape, *[0] * MOST_AXES)[:MOST_AXES]
    return _TENSOR.pack(array.nbytes, TYPE_CODES[DataType.of(array.dtype)], array.ndim, *shape)


def _failure(file):
    status, length = struct.unpack("<2q", file.read(16))
    return Failure(Status(status), file.read(length).decode()) if status else None


def _outputs(file, names):
    outputs, dtypes = {}, {code: dtype for dtype, code in TYPE_CODES.items()}
    for name in names:
        count, code, rank, *shape = _TENSOR.unpack(file.read(_TENSOR.size))
        if code:
            outputs[name] = np.frombuffer(file.read(count), dtypes[code].numpy).reshape(shape[:rank])
    return outputs


def assert_same(results, expected, tolerance=0.0):
    """`tolerance` is a share of each output's largest value."""
    assert not isinstance(results, Failure), results
    assert list(results) == list(expected)
    for name, wanted in expected.items():
        assert (results[name].dtype, results[name].shape) == (wanted.dtype, wanted.shape), name
        np.testing.assert_allclose(results[name], wanted, rtol=0, atol=tolerance and tolerance * np.abs(wanted).max())
