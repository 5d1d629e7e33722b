"""What to change, in the words of one engine and version. See docs/reference/engines.md.

Each engine's file is a table from a `Case` to a sentence. `choosing.advise` takes the sentences
that fit a server, and fills the places left open with the cause's general advice.
"""
