"""What traced kernels show, and what tracing them cost."""
