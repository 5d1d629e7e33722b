"""Chrome traces: writing one (`trace_file`), and serving it in Perfetto (`viewer`)."""
