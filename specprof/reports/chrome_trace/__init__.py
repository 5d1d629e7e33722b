"""A recording as a Chrome trace, for Perfetto. Start with `export.write_trace`."""
