"""One module a verb. This is the only place that wires the other packages together."""
