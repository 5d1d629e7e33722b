"""A user's file of prompts and completions.

reading.py gives it as tokens, for `specprof replay`, and prompts.py as requests, for `specprof
tune`. json_values.py gives both the lines, and exchanges.py finds the prompts and completions in
each. halves.py joins those that come in two, and chat_template.py and tokenizer.py give the tokens
that the model saw.
"""
