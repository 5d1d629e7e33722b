"""torch profiler traces, whether an engine wrote them or a burst did. See docs/traces.md."""
