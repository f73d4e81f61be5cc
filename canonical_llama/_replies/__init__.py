"""What a chat's reply looks like: perhaps a thought, and then an answer or calls.

Learning: `probe` has the template render made-up messages. From those, `dialect` learns how thoughts and
answers are marked, `calls` the text around a call, and `notation` how arguments are written.

Reading: `shape` puts a reply together from the pieces in `states` and `arguments`, and `walk` follows a text
through it. One walk is both the grammar that the model is held to and the parser of what it wrote.
"""
