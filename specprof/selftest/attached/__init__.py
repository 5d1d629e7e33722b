"""The parts that attach to a server and compare the recording with its own timing."""
