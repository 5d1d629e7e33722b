"""The prompts and answers that a server may log. They are private, and can quote any log line.

marks.py has the words by which they are known, and hiding.py finds where each ends.
"""
