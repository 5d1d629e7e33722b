"""The dashboard's benchmark, and the synthetic server that feeds it."""
