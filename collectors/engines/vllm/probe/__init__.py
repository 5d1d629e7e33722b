"""The part that runs inside vLLM. adapter.py says where to hook."""
