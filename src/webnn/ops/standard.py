"""The operators that the WebNN specification has."""

STANDARD = """
    abs add arg_max arg_min average_pool2d batch_normalization cast ceil clamp concat conv2d conv_transpose2d cos
    cumulative_sum dequantize_linear div elu equal erf exp expand floor gather gather_elements gather_nd gelu gemm
    greater greater_or_equal gru gru_cell hard_sigmoid hard_swish identity instance_normalization is_infinite is_nan
    l2_pool2d layer_normalization leaky_relu lesser lesser_or_equal linear log logical_and logical_not logical_or
    logical_xor lstm lstm_cell matmul max max_pool2d min mul neg not_equal pad pow prelu quantize_linear reciprocal
    reduce_l1 reduce_l2 reduce_log_sum reduce_log_sum_exp reduce_max reduce_mean reduce_min reduce_product reduce_sum
    reduce_sum_square relu resample2d reshape reverse round_even scatter_elements scatter_nd sigmoid sign sin slice
    softmax softplus softsign split sqrt sub tan tanh tile transpose triangular where
""".split()  # noqa: SIM905
