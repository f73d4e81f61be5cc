"""The `canonical-llama` command."""
