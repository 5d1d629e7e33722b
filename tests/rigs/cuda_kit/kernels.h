#pragma once
#include <string>

#include "timeline.h"

namespace sim {

// A kernel's job. Its name lasts as long as the process, as the names in CUPTI's records do.
Job kernel(const std::string &name, Ns length);

cudaError_t launch(const Job &, cudaStream_t);                 // as the runtime does
cudaError_t launch_through_driver(const Job &, cudaStream_t);  // as NCCL does

}  // namespace sim
