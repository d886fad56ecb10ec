import ctypes

from support import processes

from webnn.runtime.memory import guarded_bytes


def read_up_to_the_end_and_beyond():
    memory = guarded_bytes(100)
    for offset in 99, 100:
        print(ctypes.c_uint8.from_address(memory.ctypes.data + offset).value, flush=True)


def test_the_first_byte_past_a_buffer_ends_the_process():
    out, errors = processes.start(read_up_to_the_end_and_beyond).communicate(timeout=300)
    assert out == "255\n"
    assert any(fault in errors for fault in ("Segmentation fault", "Bus error", "access violation"))
