"""A file of prompts and completions as tokens, for `specprof replay`.

Start at reading.py. exchanges.py gives it the prompts and completions in a line, and
chat_template.py and tokenizer.py the tokens that the model saw.
"""
