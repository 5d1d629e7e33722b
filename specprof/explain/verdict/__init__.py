"""The verdict in words: one file for each of its three lines, and `details` for what follows them.

The three lines answer, in this order: is speculation helping, what limits tok/s, and what to do.
Each has to make sense alone, to someone who has read no doc.
"""
