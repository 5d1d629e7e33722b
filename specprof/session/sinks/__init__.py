"""Where a live run's rows go. Every sink takes the calls of `base.Sink`.

`recording` keeps them in a file or in memory, `status_lines` tells the user how the run is going,
and `exporter` keeps the metrics that `metrics_server` serves to Prometheus.
"""
