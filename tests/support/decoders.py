"""One layer of a decoder, as a GroupQueryAttention, and runs of it."""

import numpy as np
import onnx.parser

from support.samples import floats


def decoder(rotary=0, window=-1, dtype="float", packed=True):
    parts = "x, , " if packed else "q, k, v"
    return onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["" : 21, "com.microsoft": 1]>
    g ({dtype}[b, s, 128] x, int32[b] last, {dtype}[b, 1, p, 32] past_key, {dtype}[b, 1, p, 32] past_value, int8[t] all)
        => ({dtype}[b, s, 64] y, {dtype}[b, 1, n, 32] present_key, {dtype}[b, 1, n, 32] present_value)
        <int64[3] widths = {{64, 32, 32}}, float zero = {{0}}, float end = {{960}}, float one = {{1}},
         int64[2] rows = {{60, 16}}> {{
        length = Shape(all)
        total = Cast<to = 6>(length)
        flipped = Neg(x)
        q, unread_k, unread_v = Split<axis = 2>(x, widths)
        unread_q, k, v = Split<axis = 2>(flipped, widths)
        steps = Range(zero, end, one)
        wide = Reshape(steps, rows)
        angles = CastLike(wide, x)
        cos = Cos(angles)
        sin = Sin(angles)
        y, present_key, present_value = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1,
            do_rotary = {min(rotary, 1)}, rotary_interleaved = {rotary // 2}, local_window_size = {window}>(
            {parts}, past_key, past_value, last, total, cos, sin)
    }}""")


def decoder_feeds(queries, past, counts, total, dtype=np.float32):
    cache = floats(len(counts), 1, past, 32).astype(dtype)
    x, last = floats(len(counts), queries, 128).astype(dtype), np.int32(counts) - 1
    return {"x": x, "last": last, "past_key": cache, "past_value": -cache[:, :, ::-1], "all": np.zeros(total, np.int8)}


DECODERS = [{}, {"rotary": 1}, {"rotary": 2, "packed": False}, {"rotary": 1, "window": 6}, {"dtype": "float16"}]
USUAL_RUNS = [(40, 0, [40, 40], 40), (1, 7, [8, 8], 8), (33, 27, [60], 60), (1, 0, [1], 1)]
PADDED_RUNS = [(5, 0, [5, 3], 5), (1, 7, [8, 4], 8), (1, 20, [8], 8), (5, 0, [0], 5)]
