// Simulated time is the host's monotonic clock. Work is done once that clock has passed its end.
#pragma once
#include <cstdint>
#include <ctime>

namespace sim {

using Ns = int64_t;
constexpr Ns US = 1000, MS = 1000 * US, SECOND = 1000 * MS;

Ns host_time(clockid_t);
Ns now();
void sleep_until(Ns moment);  // where a script has stopped the clock, it jumps there instead
void nap(Ns length);          // in the host's time, for another thread or process to act

}  // namespace sim
