"""Models, vocabularies and references for the tests and scripts."""
