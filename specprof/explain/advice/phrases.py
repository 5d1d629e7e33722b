"""What the advice of several engines says alike."""

ADDS_PCIE_KERNELS = "which adds an all-reduce for GPUs without NVLink"
AMBIGUOUS = "since short matches turn ambiguous in a long text"
AS_BASELINE = "and record that as the baseline"
CUSTOM_ALL_REDUCE = "Remove `--disable-custom-all-reduce`, if you pass it: these GPUs have NVLink."
NOT_INTERCHANGEABLE = "EAGLE and EAGLE-3 heads are not interchangeable"
MORE_GPU_MEMORY = (
    "by 0.03 if the GPU has memory free, or store the cache in 8 bits with `--kv-cache-dtype`"
)
NO_SETTING_BY_LOAD = "has no setting that stops drafting by load"
OVERLAPS = "so that scheduling overlaps the GPU's work"
SMALLER_HEAD = "If this model has an EAGLE-3 head, which is far smaller"
TAKES_SHORT_MATCHES = (
    "Use a trained drafter: this lookup already takes short matches, and finds few."
)
