"""One parser and one writer for each form that requests and replies come in."""
