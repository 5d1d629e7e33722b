"""`specprof merge`: one recording from those that the nodes of one server made, each by itself.

Start at `merge`. `node_recordings` refuses what does not belong together, and `replica_parts`
gives every step its place, which `alignment` finds without a common clock. Then `steps` and
`kernels` match the ranks' collectives again, now over all nodes.
"""
