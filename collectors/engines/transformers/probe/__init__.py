"""The part that runs inside transformers. adapter.py says where to hook."""
