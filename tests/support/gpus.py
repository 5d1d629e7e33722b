"""Where the tests marked `gpu` run: on the machine's own GPU, or else on the simulator.

`gpu(real=True)` marks those that need computed values, NVML or true timing.
"""

import os
import sys
from contextlib import nullcontext

from tests.support.simulated import simulated_machine

IS_ON_SIMULATOR = "SIMULATED_CUDA_MACHINE" in os.environ
HAS_REAL_GPU = os.path.exists("/dev/nvidiactl") and not IS_ON_SIMULATOR


def python_for(device, **simulated_settings):
    """A context that gives a Python whose torch has that device, and the variables it needs."""
    if device == "cpu" or HAS_REAL_GPU or IS_ON_SIMULATOR:
        return nullcontext((sys.executable, {}))
    return simulated_machine(**simulated_settings)
