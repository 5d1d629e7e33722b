#pragma once
#include <cstddef>

namespace sim {

constexpr size_t DEVICE_BYTES = 80ul << 30;

int machine_index(int device);  // its number where CUDA_VISIBLE_DEVICES is not set

}  // namespace sim
