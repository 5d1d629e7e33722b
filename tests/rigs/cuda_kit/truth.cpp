#include "truth.h"

#include <algorithm>
#include <map>

namespace sim {

struct Truth {  // as in cuda_simulator.py
  int64_t start_ns, end_ns, compute_ns, transfer_ns, wait_ns, kernels, traced_kernels;
};
using TruthByLabel = std::map<int64_t, Truth>;
static int64_t label;

int64_t current_label() { return label; }

void add_to_truth(const Work &work, const Task &task) {
  if (!work.label || work.job.kind == Job::MARK) return;
  Truth &sums = the<TruthByLabel>().try_emplace(work.label, Truth{task.ready_at}).first->second;
  sums.start_ns = std::min(sums.start_ns, task.ready_at);
  sums.end_ns = std::max(sums.end_ns, task.end);
  (work.job.communicator ? sums.transfer_ns : sums.compute_ns) += task.length;
  sums.wait_ns += task.met_at - task.ready_at;
  if (work.job.kind != Job::KERNEL) return;
  sums.kernels++;
  sums.traced_kernels += work.traced;
}

extern "C" void simLabel(int64_t next) {
  Lock lock;
  label = next;
}

extern "C" void simTakeTruth(int64_t wanted, Truth *sums) {
  Lock lock;
  collect_times();
  *sums = the<TruthByLabel>()[wanted];
  the<TruthByLabel>().erase(wanted);
}

}  // namespace sim
