"""Runs existing model code on these operators."""
