"""The .specprof file. docs/recording.md describes it."""
