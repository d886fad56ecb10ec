"""Rules that arrange a graph for the kernels."""
