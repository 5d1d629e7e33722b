"""llama.cpp through uprobes."""
