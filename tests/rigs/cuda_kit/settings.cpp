#include "settings.h"

#include <cupti_version.h>

#include <map>
#include <string>

#include "process.h"

namespace sim {

using SettingsByName = std::map<std::string, Setting *>;

Setting::Setting(const char *name, double usual) {
  std::string variable = "SIMULATED_CUDA_";
  for (char letter : std::string(name)) variable += toupper(letter);
  const char *text = getenv(variable.c_str());
  value_ = text ? atof(text) : usual;
  the<SettingsByName>()[name] = this;
}

namespace planted {
#define SETTING(name, usual) Setting name(#name, usual)
SETTING(device_count, 2);
SETTING(kernel_us, 5);
SETTING(transfer_us, 20);
SETTING(link_gb_per_s, 100);
SETTING(slow_device, -1);
SETTING(slow_factor, 1);
SETTING(cupti_taken, 0);
SETTING(cupti_version, CUPTI_API_VERSION);
SETTING(zero_timestamps, 0);
SETTING(dropped_share, 0);
SETTING(wrong_graph_ids, 0);
SETTING(leak_bytes_per_record, 0);
SETTING(traced_kernel_us, 0);
SETTING(traced_launch_us, 0);
SETTING(lasting_slowdown, 1);
SETTING(first_use_stall_ms, 0);
SETTING(flush_ms, 0);
#undef SETTING
}  // namespace planted

extern "C" bool simPlant(const char *name, double value) {
  auto found = the<SettingsByName>().find(name);
  if (found == the<SettingsByName>().end()) return false;
  found->second->set(value);
  return true;
}

}  // namespace sim
