"""The part that runs inside TensorRT-LLM. adapter.py says where to hook."""
