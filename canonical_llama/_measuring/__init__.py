"""Compares a stock `Llama` with an attached one, for `canonical-llama measure` and for the study."""
