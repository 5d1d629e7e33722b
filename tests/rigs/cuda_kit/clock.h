// Simulated time is the host's monotonic clock. Work is done once that clock has passed its end.
#pragma once
#include <cstdint>
#include <ctime>

namespace sim {

using Ns = int64_t;
constexpr Ns US = 1000, MS = 1000 * US, SECOND = 1000 * MS;

inline Ns now(clockid_t clock = CLOCK_MONOTONIC) {
  timespec time;
  clock_gettime(clock, &time);
  return time.tv_sec * SECOND + time.tv_nsec;
}

inline void sleep_until(Ns moment) {
  timespec time{moment / SECOND, moment % SECOND};
  while (now() < moment) clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &time, nullptr);
}

}  // namespace sim
