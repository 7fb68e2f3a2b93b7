"""Loads the kernels and calls them. The tools import `dtypes` where there is no Paddle."""
