"""The part that runs inside SGLang. adapter.py says where to hook."""
