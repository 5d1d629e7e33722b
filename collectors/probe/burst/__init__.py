"""A kernel burst in the server: torch's profiler, run once over a few steps. Start at `orders`."""
