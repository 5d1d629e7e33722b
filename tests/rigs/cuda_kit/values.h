#pragma once
#include <functional>

namespace sim {

// What a kernel of torch does to memory; nothing, for all but a few.
std::function<void()> effect_of_kernel(const char *name, void **arguments);

}  // namespace sim
