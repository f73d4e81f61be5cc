"""Whole answers, each with its probability: `choose` and `extract`."""
