"""References, samples and the self-check. Only `check` and the tests import this."""
