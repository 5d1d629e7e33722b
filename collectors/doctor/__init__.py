"""The checks of `specprof doctor`, of this `machine` and of one `server`. They only read."""
