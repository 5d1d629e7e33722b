"""A file of prompts and completions as tokens, for `specprof replay`.

Start at reading.py. json_lines.py gives it each line, exchanges.py the prompts and completions in
a line, and chat_template.py and tokenizer.py the tokens that the model saw.
"""
