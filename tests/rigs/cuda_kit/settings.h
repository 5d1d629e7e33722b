// What can be planted. cuda_simulator.py explains each setting.
#pragma once
#include <atomic>

namespace sim {

// It starts from the variable SIMULATED_CUDA_<NAME>, and simPlant changes it at any time.
class Setting {
 public:
  Setting(const char *name, double usual);
  operator double() const { return value_; }
  void set(double value) { value_ = value; }

 private:
  std::atomic<double> value_;
};

namespace planted {
extern Setting device_count, kernel_us, transfer_us, link_gb_per_s, slow_device, slow_factor;
extern Setting cupti_taken, cupti_version, zero_timestamps, dropped_share, wrong_graph_ids;
extern Setting leak_bytes_per_record, traced_kernel_us, traced_launch_us, lasting_slowdown;
extern Setting first_use_stall_ms;
extern Setting flush_ms;
}  // namespace planted

}  // namespace sim
