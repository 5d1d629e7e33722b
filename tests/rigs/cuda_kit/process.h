// What all parts of the simulator share within one process.
#pragma once
#include <cuda_runtime_api.h>

#include <cstdio>
#include <cstdlib>
#include <mutex>

namespace sim {

// The only instance of a type. It is never destroyed, since torch calls CUDA as the process exits.
template <typename State>
State &the() {
  static State *state = new State;
  return *state;
}

// Guards all of a process's state. It is never held during a sleep.
struct Lock : std::lock_guard<std::recursive_mutex> {
  Lock() : lock_guard(the<std::recursive_mutex>()) {}
};

inline thread_local cudaError_t last_error = cudaSuccess;
inline thread_local int current_device = 0;

inline cudaError_t fail(cudaError_t error) { return last_error = error; }

[[noreturn]] inline void give_up(const char *reason) {
  fprintf(stderr, "simulated CUDA: %s\n", reason);
  abort();
}

}  // namespace sim
