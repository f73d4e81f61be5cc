"""Grammars: JSON schemas through llguidance, and GBNF through llama.cpp.

llguidance takes a whole schema or none of it, and leaves objects open. So a schema goes through four steps:
`reading` turns it into rules, `logic` multiplies out their alternatives, `writing` makes a plain schema of
each alternative, and `matcher` follows a text through what llguidance compiles from that.
"""
