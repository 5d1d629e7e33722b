"""Recording a server that spans machines: a collector on each node, and one that joins them.

Start at `search`, which asks every node what runs there and picks one of the `servers`. `collector`
then records it through `remote`, the driver's end of each node, on one `clock`. `node` runs on the
nodes, and answers in the format of `wire`. Only `ray_nodes` knows of Ray.
"""
