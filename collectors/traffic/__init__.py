"""A file of prompts and completions as tokens, for `specprof replay`.

Start at reading.py. json_values.py gives it the lines, halves.py joins those that come in two,
exchanges.py finds the prompts and completions in each, and chat_template.py and tokenizer.py give
the tokens that the model saw.
"""
