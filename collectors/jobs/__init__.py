"""Processes that specprof starts itself: for `demo`, `linkbench` and the self-test.

Start at `job`. `gpus` decides which GPUs a job may use, for which it runs `survey`.
"""
