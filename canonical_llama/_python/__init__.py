"""The ways in from Python: `attach`, `batch` and `score`."""
