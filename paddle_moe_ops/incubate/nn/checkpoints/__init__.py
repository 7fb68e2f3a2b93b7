"""Reads Hugging Face checkpoints into a `MoELayer`."""
