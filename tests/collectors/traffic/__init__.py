"""Files of prompts and completions."""
