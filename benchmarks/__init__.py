"""Speed and size, measured. Run each as `python -m benchmarks.NAME` in the checkout."""
