"""Generates text: a tokenizer, a chat template and a sampler around an ordinary `Model`."""
