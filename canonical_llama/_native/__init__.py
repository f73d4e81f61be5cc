"""The two libraries underneath: our own, through cffi, and llama.cpp."""
