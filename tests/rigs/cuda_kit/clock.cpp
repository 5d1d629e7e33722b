#include "clock.h"

#include <atomic>

namespace sim {

static std::atomic<Ns> stopped_at{0};

Ns host_time(clockid_t clock) {
  timespec time;
  clock_gettime(clock, &time);
  return time.tv_sec * SECOND + time.tv_nsec;
}

Ns now() { return stopped_at ? Ns(stopped_at) : host_time(CLOCK_MONOTONIC); }

void sleep_until(Ns moment) {
  if (stopped_at && stopped_at < moment) stopped_at = moment;
  timespec time{moment / SECOND, moment % SECOND};
  while (now() < moment) clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &time, nullptr);
}

void nap(Ns length) {
  timespec time{length / SECOND, length % SECOND};
  nanosleep(&time, nullptr);
}

extern "C" {

void simStopClock() { stopped_at = now(); }
Ns simNow() { return now(); }
void simSleep(Ns length) { sleep_until(now() + length); }

}  // extern "C"
}  // namespace sim
