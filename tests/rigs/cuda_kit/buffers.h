// The client's activity buffers: filling them, and handing them back.
#pragma once
#include "timeline.h"

namespace sim {

constexpr size_t NO_TIMES = 0;

// A record is incomplete until its work is done.
struct RecordTimes {
  WorkPtr work;
  size_t offset;  // of the record's start, which its end follows; or NO_TIMES
};

void store_record(const void *record, RecordTimes);  // needs the Lock

}  // namespace sim
