"""Recording a server that spans machines: a collector on each node, and one that joins them."""
