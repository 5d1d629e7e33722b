"""What Ollama prints, with one file for each format. See collectors/logs/log_format.py."""
