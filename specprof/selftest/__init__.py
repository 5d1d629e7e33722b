"""`specprof doctor --self-test`: specprof against known truth, on this machine's GPUs."""
