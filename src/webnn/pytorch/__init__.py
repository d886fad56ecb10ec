"""Runs PyTorch modules, for `webnn.load` and for `torch.compile`. No other package imports `torch`."""
