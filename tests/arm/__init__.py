"""An emulated aarch64 machine, and the tests that only such a machine can run."""
