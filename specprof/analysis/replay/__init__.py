"""`specprof replay`: what n-gram lookup would earn on a user's traffic, with no server.

`ngram_lookup` works out the draft at every token. `earnings` counts the steps that would be taken,
for each size of n-gram and length of draft.
"""
