"""Lets vLLM's Ray executor run on a CPU, by placing its workers on Ray's pretended GPUs."""

import sys
from importlib.machinery import PathFinder


class CpuPlatformFinder:
    @staticmethod
    def find_spec(name, path, target=None):
        if name != "vllm.platforms.cpu":
            return None
        spec = PathFinder.find_spec(name, path)
        run = spec.loader.exec_module

        def run_and_patch(module):
            run(module)
            module.CpuPlatform.ray_device_key = "GPU"

        spec.loader.exec_module = run_and_patch
        return spec


sys.meta_path.insert(0, CpuPlatformFinder)
