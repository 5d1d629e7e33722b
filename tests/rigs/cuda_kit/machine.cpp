#include "machine.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <vector>

#include "process.h"

namespace sim {

Machine &Machine::open_shared() {
  static Machine *machine = [] {
    const char *path = getenv("SIMULATED_CUDA_MACHINE");
    int file = path ? open(path, O_RDWR | O_CLOEXEC) : -1;
    if (file < 0 || flock(file, LOCK_EX) || ftruncate(file, sizeof(Machine)))
      give_up("SIMULATED_CUDA_MACHINE names no file. Has the process that made it ended?");
    void *memory = mmap(nullptr, sizeof(Machine), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (memory == MAP_FAILED) give_up("the machine's memory cannot be mapped");
    auto *mapped = static_cast<Machine *>(memory);
    if (!mapped->is_set_up_) {
      pthread_mutexattr_t kind;
      pthread_mutexattr_init(&kind);
      pthread_mutexattr_setpshared(&kind, PTHREAD_PROCESS_SHARED);
      pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST);  // tests kill ranks
      pthread_mutex_init(&mapped->mutex_, &kind);
      mapped->is_set_up_ = true;
    }
    flock(file, LOCK_UN);
    close(file);
    return mapped;
  }();
  return *machine;
}

Machine::Access::Access() : machine_(open_shared()) {
  if (pthread_mutex_lock(&machine_.mutex_) == EOWNERDEAD)
    pthread_mutex_consistent(&machine_.mutex_);
}

Machine::Access::~Access() { pthread_mutex_unlock(&machine_.mutex_); }

Group *Machine::group(uint64_t key, int size) {
  if (size > MOST_RANKS) give_up("a communicator has too many ranks");
  for (Group &group : groups_) {
    if (group.size == 0) {
      group.key = key;
      group.size = size;
    }
    if (group.key == key) return &group;
  }
  give_up("there are too many communicators");
}

TaskId Machine::add(Ns earliest, Ns gap, Ns length) {
  TaskId id = first_free_;
  if (id) first_free_ = tasks_[id].next;
  else id = ++tasks_used_;
  if (id == TASKS) give_up("too much work waits for a rank that does not arrive");
  Task &task = tasks_[id] = Task{};
  task.ready_at = earliest;
  task.gap = gap;
  task.length = length;
  task.group = -1;
  return id;
}

void Machine::release(TaskId id) {
  tasks_[id].next = first_free_;
  first_free_ = id;
}

void Machine::follow(TaskId id, TaskId earlier) {
  Task &task = tasks_[id], &before = tasks_[earlier];
  if (before.timed) {
    task.ready_at = std::max(task.ready_at, before.end);
    return;
  }
  int slot = task.awaited++;
  task.next_follower[slot] = before.first_follower;
  before.first_follower = {id, slot};
}

void Machine::attend(TaskId id, Group *group, uint64_t meeting_number) {
  if (meeting_number >= group->meetings_held + Group::MEETINGS)
    give_up("a rank is too many collectives ahead of another");
  tasks_[id].group = group - groups_;
  tasks_[id].meeting = meeting_number % Group::MEETINGS;
}

// Gives the list of tasks that can now run: this one, all of its meeting, or none.
TaskId Machine::arrive(TaskId id) {
  Task &task = tasks_[id];
  task.met_at = task.ready_at += task.gap;
  if (task.group < 0) return id;
  Group &group = groups_[task.group];
  Meeting &meeting = group.meetings[task.meeting];
  task.next = meeting.last_to_arrive;
  meeting.last_to_arrive = id;
  meeting.met_at = std::max(meeting.met_at, task.ready_at);
  if (++meeting.arrivals < group.size) return 0;
  for (TaskId member = id; member; member = tasks_[member].next) {
    tasks_[member].met_at = meeting.met_at;
    tasks_[member].length = task.length;
  }
  meeting = Meeting{};
  group.meetings_held++;
  return id;
}

void Machine::schedule(TaskId first) {
  if (tasks_[first].awaited) return;
  for (std::vector<TaskId> ready{first}; !ready.empty();) {
    TaskId arriving = ready.back();
    ready.pop_back();
    for (TaskId id = arrive(arriving); id; id = tasks_[id].next) {
      Task &task = tasks_[id];
      task.end = task.met_at + task.length;
      task.timed = true;
      for (Task::Link link = task.first_follower; link.task;) {
        Task &follower = tasks_[link.task];
        follower.ready_at = std::max(follower.ready_at, task.end);
        if (--follower.awaited == 0) ready.push_back(link.task);
        link = follower.next_follower[link.slot];
      }
    }
  }
}

}  // namespace sim
