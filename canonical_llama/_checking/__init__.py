"""Vocabularies, cursors, and what can be done with them without generating."""
