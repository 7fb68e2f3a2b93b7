"""Hugging Face checkpoints of a `MoELayer`: the table of model families, reading and writing."""
