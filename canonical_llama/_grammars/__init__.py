"""Constraints: JSON schemas, regular expressions and choices through llguidance, and GBNF through llama.cpp.

llguidance takes a whole schema or none of it, leaves objects open and fixes the order of their keys. So a
schema goes through four steps: `reading` turns it into rules, `logic` multiplies out their alternatives,
`writing` makes a Lark grammar of those, and `matcher` has llguidance follow a text through it.
"""
