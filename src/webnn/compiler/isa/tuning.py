"""The numbers that depend on the processor. Any values give right results, though perhaps rounded otherwise."""

from typing import NamedTuple


class Tuning(NamedTuple):
    # Memory
    weight_bytes_a_cycle: int = 3
    """What one core can stream without waiting."""
    memory_bytes_a_cycle: int = 12
    """For all threads together."""
    scratch_gap: int = 1 << 14
    """The bytes that keep one core's prefetcher out of the next one's scratch."""
    short_strides: range = range(2, 5)
    """Those for which whole vectors and a shuffle beat going lane by lane."""

    # Matrix products
    few_rows: int = 64
    """With fewer, weights come from memory as they are used, and narrow panels prefetch more evenly."""
    most_tile_rows: int = 12
    """Each needs a general register for its address."""
    widest_float_tile: int | None = None
    """In vectors, if that does not follow from the registers. Of tiles that are as fast, the widest is then taken."""
    widens_panels: bool = False
    """Whether narrow floats are converted once for all the rows of a block, and not by each tile."""
    rows_a_block: int = 128
    """Enough that fetching a panel costs little beside using it."""
    rows_that_hide_memory: int = 96
    """When so many share the weights, narrow ones save no time."""
    skips_zeros: bool = False
    """Whether there is room for a load beside each multiply-add, as a sparse product needs."""
    sums_in_flight: int = 8
    """How many it takes to hide the latency of a multiply-add."""
    rows_worth_prefetching: int = 8
    """A sparse product of fewer is over before the next weights could arrive."""
    block_bytes_ahead: int = 8192
    """How far a few rows prefetch weights that are quantised in blocks."""
    int16_cost: float = 0.6
    """The time of a product in int16, as a share of one in float32."""
    vectors_worth_rounding: int = 4
    """An input that meets fewer vectors of weights takes longer to round to int16 than that saves."""

    # Convolutions and attention
    most_unrolled_taps: int = 9
    """A larger depthwise window loops over its rows."""
    most_winograd_bytes: float = float("inf")
    """Of one transformed filter, which is up to four times the size of the original."""
    most_strided_strip_features: int = 16
    """With strides, strips share few loads. Short ones beat a product only if its tiles would be narrow."""
    vectors_at_once: int = 6
    """How many go through a heavy epilogue side by side."""
    few_queries: int = 3
    """For so few, a query in each lane would leave most lanes idle."""
    length_worth_rounding: int = 64
    """With fewer queries or keys, rounding attention's operands to int16 takes longer than it saves."""
    features_worth_rounding: int = 32
    """The same, for the size of a head."""

    # Loop nests
    item_weight: int = 4096
    """The instructions that a piece of work should take, so that finding it costs little."""
    round_trip: int = 8
    """What it costs to send a vector to memory for another kernel."""

    # Functions
    tabulates_functions: bool = True
    """Whether looking up the coefficients of a short polynomial beats a long one and a division."""
    rounds_polynomials_once: bool = True
    """Whether the steps of a polynomial take `fma`, where it has to be spelled out."""

    # Threads
    spins_before_sleep: int = 20_000
    """A fraction of a millisecond of pauses."""
    cycles_worth_sharing: int = 16_000
    """A hand-over, and the cache lines that follow it, can take microseconds."""
    cycles_a_chunk: int = 24_000
    cycles_worth_waking: int = 60_000
