// Which activity records CUPTI makes, and what they hold.
#pragma once
#include "callbacks.h"

namespace sim {

void record_call(const Api &, uint32_t correlation_id, Ns entered_at);

// These need the Lock.
bool record_work(const WorkPtr &, const Stream &, const Origin &);  // whether it is traced
int open_window();  // counts the times that kernel records were turned on; 0 while they are off
bool has_ever_traced();
size_t leaked_bytes();

}  // namespace sim
