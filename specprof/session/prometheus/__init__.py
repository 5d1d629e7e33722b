"""`--prometheus`: the sink that keeps the metrics (`exporter`), and its port (`server`)."""
