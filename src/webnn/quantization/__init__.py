"""Makes models smaller and faster by rounding their weights."""
