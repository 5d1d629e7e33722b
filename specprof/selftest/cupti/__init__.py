"""The parts that try what continuous kernels assume of CUPTI, with no server."""
