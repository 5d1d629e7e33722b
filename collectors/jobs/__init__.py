"""Processes that specprof starts itself, and ends again.

`job` runs specprof's own programs, for `demo`, `linkbench` and the self-test. `gpus` decides which
GPUs a job may use, for which it runs `survey`. `kept` runs a user's command for `tune`, below a
`keeper`. `outcomes` has the words for a command that ended or never started.
"""
