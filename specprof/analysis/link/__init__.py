"""What the latencies of a link mean for a server.

`latency` estimates a step's all-reduces from a table of them. `linkbench` chooses the sizes to
measure, and looks for a cliff between a plain step's and a verify step's.
"""
