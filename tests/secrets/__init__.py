"""No key, password, prompt or home folder gets out."""
