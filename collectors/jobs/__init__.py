"""Processes that specprof starts itself: for `demo`, `linkbench` and the self-test."""
