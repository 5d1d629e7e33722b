// CUPTI's clock: CLOCK_REALTIME, or the one that a client such as torch's profiler has registered.
#pragma once
#include "clock.h"

namespace sim {

// Converts simulated time, by the line from the clock's first reading to one taken now.
class Timestamps {
 public:
  Timestamps();  // needs the Lock
  uint64_t operator()(Ns moment) const;

 private:
  double ticks_per_ns_ = 1;
};

}  // namespace sim
