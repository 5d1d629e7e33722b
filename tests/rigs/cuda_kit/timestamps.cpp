#include "timestamps.h"

#include <cupti.h>

#include <cmath>

#include "process.h"

namespace sim {

static uint64_t real_time() { return host_time(CLOCK_REALTIME); }

struct Reading {
  Ns moment;
  uint64_t ticks;
};

// The quickest of several, since the thread can lose its core between two clocks.
static Reading read_clock(CUpti_TimestampCallbackFunc clock) {
  Reading best{};
  Ns quickest = SECOND;
  for (int attempt = 0; attempt < 8; attempt++) {
    Ns before = now();
    uint64_t ticks = clock();
    Ns took = now() - before;
    if (took < quickest) {
      quickest = took;
      best = {before + took / 2, ticks};
    }
  }
  return best;
}

struct CuptiClock {
  CUpti_TimestampCallbackFunc read = real_time;
  Reading first = read_clock(read);
};

Timestamps::Timestamps() {
  CuptiClock &clock = the<CuptiClock>();
  if (clock.read == real_time) return;
  Reading latest = read_clock(clock.read);
  ticks_per_ns_ = double(latest.ticks - clock.first.ticks) / (latest.moment - clock.first.moment);
}

uint64_t Timestamps::operator()(Ns moment) const {
  const Reading &first = the<CuptiClock>().first;
  return first.ticks + llround((moment - first.moment) * ticks_per_ns_);
}

extern "C" {

CUptiResult cuptiGetTimestamp(uint64_t *timestamp) {
  if (!timestamp) return CUPTI_ERROR_INVALID_PARAMETER;
  Lock lock;
  *timestamp = Timestamps()(now());
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterTimestampCallback(CUpti_TimestampCallbackFunc read) {
  if (!read) return CUPTI_ERROR_INVALID_PARAMETER;
  Lock lock;
  if (read != the<CuptiClock>().read) the<CuptiClock>() = {read, read_clock(read)};
  return CUPTI_SUCCESS;
}

}  // extern "C"
}  // namespace sim
