"""torch profiler traces."""
