#include "timeline.h"

#include <algorithm>
#include <deque>

#include "activity.h"
#include "devices.h"
#include "settings.h"
#include "truth.h"

namespace sim {

constexpr Ns SHORTEST_NAP = 50 * US, LONGEST_NAP = 2 * MS;

struct Untimed : std::deque<WorkPtr> {};  // in the order of submission

static Ns planted_length(const Job &job, int device) {
  if (job.communicator) return job.length;
  double factor = has_ever_traced() ? planted::lasting_slowdown : 1.0;
  if (machine_index(device) == planted::slow_device) factor *= planted::slow_factor;
  return job.length * factor;
}

static void take_times(Work &work, Machine::Access &machine) {
  const Task &task = machine->task(work.task);
  work.start = task.ready_at;
  work.end = task.end;
  if (work.overlapped) {
    Ns earliest = std::max(work.submitted_at, work.overlapped->start);
    work.start = std::max(earliest, task.ready_at - work.job.lead);
    work.overlapped.reset();
  }
  add_to_truth(work, task);
  if (work.job.effect) work.job.effect();
  machine->release(work.task);
  work.task = 0;
}

WorkPtr submit(const Job &job, const Stream &stream, const Origin &origin, WorkPtr after,
               WorkPtr also_after) {
  auto work = std::make_shared<Work>();
  work->job = job;
  work->submitted_at = origin.at;
  work->label = current_label();
  if (job.lead && after && after->job.kind == Job::KERNEL) work->overlapped = after;
  work->traced = record_work(work, stream, origin);
  Ns gap = work->traced ? planted::traced_kernel_us * US : 0;

  Machine::Access machine;
  Ns earliest = origin.at;
  for (const WorkPtr &earlier : {after, also_after})
    if (earlier) earliest = std::max(earliest, earlier->end);
  work->task = machine->add(earliest, gap, planted_length(job, stream.device));
  for (const WorkPtr &earlier : {after, also_after})
    if (earlier && earlier->task) machine->follow(work->task, earlier->task);
  if (Communicator *own = job.communicator)
    machine->attend(work->task, own->group, own->collectives++);
  machine->schedule(work->task);
  Untimed &untimed = the<Untimed>();
  untimed.push_back(work);
  for (; !untimed.empty() && machine->task(untimed[0]->task).timed; untimed.pop_front())
    take_times(*untimed[0], machine);
  return work;
}

void collect_times() {
  Untimed &untimed = the<Untimed>();
  if (untimed.empty()) return;
  Machine::Access machine;
  for (WorkPtr &work : untimed)
    if (machine->task(work->task).timed) take_times(*work, machine);
  auto is_timed = [](const WorkPtr &work) { return !work->task; };
  untimed.erase(std::remove_if(untimed.begin(), untimed.end(), is_timed), untimed.end());
}

bool is_done(const WorkPtr &work) { return !work || (!work->task && work->end <= now()); }

void wait_for(const WorkPtr &work) {
  if (!work) return;
  auto is_timed = [&] {
    Lock lock;
    collect_times();
    return !work->task;
  };
  for (Ns length = SHORTEST_NAP; !is_timed(); length = std::min(length * 5 / 4, LONGEST_NAP))
    nap(length);
  sleep_until(work->end);
}

}  // namespace sim
