import cuda_simulator as simulator
import pytest
import torch


@pytest.fixture(autouse=True)
def idle_device_and_stopped_clock():
    simulator.stop_clock()
    torch.cuda.synchronize()
