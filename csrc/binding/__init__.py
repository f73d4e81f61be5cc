"""The compiled library of canonical_llama, and the headers that declare it."""
