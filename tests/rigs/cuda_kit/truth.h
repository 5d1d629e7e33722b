// What really happened on the device, summed by the label that a script gave its work.
#pragma once
#include "timeline.h"

namespace sim {

// These need the Lock.
int64_t current_label();
void add_to_truth(const Work &, const Task &);

}  // namespace sim
