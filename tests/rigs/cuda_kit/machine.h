// The schedule of all devices, in memory that the processes share.
//
// A task gets its times as soon as all that it waits for has them, which is usually long before
// they pass. The process that adds the last missing task works them out for every rank, so the
// times never depend on when the host lets a waiting rank run.
#pragma once
#include <pthread.h>

#include "clock.h"

namespace sim {

using TaskId = uint32_t;  // 0 is no task
constexpr int MOST_RANKS = 16;

// One collective, which ends on all ranks at the last arrival plus the transfer time.
struct Meeting {
  int arrivals;
  TaskId last_to_arrive;
  Ns met_at;
};

// The ranks of a communicator. Their nth collectives meet each other.
struct Group {
  static constexpr uint32_t MEETINGS = 1 << 16, MESSAGES = 64, MESSAGE_FLOATS = 1024;
  uint64_t key;
  int size, joined;
  uint64_t gpu_of_rank[MOST_RANKS];
  uint64_t meetings_held;
  Meeting meetings[MEETINGS];
  float messages[MESSAGES][MOST_RANKS][MESSAGE_FLOATS];
};

struct Task {
  struct Link {
    TaskId task;
    int slot;  // which of that task's `next_follower` continues the list
  };
  Ns gap, length;
  Ns ready_at, met_at, end;  // final once `timed`
  bool timed;
  int awaited;  // the number of tasks before it that lack times
  Link first_follower, next_follower[2];
  int group, meeting;  // indexes; a group of -1 for all but collectives
  TaskId next;         // in the free list, or at its meeting
};

class Machine {
 public:
  // Gives the machine, locked for as long as it lives.
  class Access {
   public:
    Access();
    ~Access();
    Machine *operator->() const { return &machine_; }

   private:
    Machine &machine_;
  };

  Group *group(uint64_t key, int size);
  Task &task(TaskId id) { return tasks_[id]; }
  TaskId add(Ns earliest, Ns gap, Ns length);
  void follow(TaskId id, TaskId earlier);  // at most twice for a task
  void attend(TaskId id, Group *group, uint64_t meeting_number);
  void schedule(TaskId id);  // after its calls of follow and attend
  void release(TaskId id);

 private:
  static constexpr uint32_t TASKS = 1 << 21, GROUPS = 256;
  static Machine &open_shared();
  TaskId arrive(TaskId id);

  bool is_set_up_;
  pthread_mutex_t mutex_;
  TaskId tasks_used_, first_free_;
  Group groups_[GROUPS];
  Task tasks_[TASKS];
};

}  // namespace sim
