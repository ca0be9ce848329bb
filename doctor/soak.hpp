#pragma once

#include "doctor/request.hpp"
#include "harness/soak.hpp"
#include "selection/select.hpp"

namespace fmoe {

struct SoakedDevice {
  DeviceReport device;
  SoakPlan plan;
  SoakResult result;
  bool is_shared = false;  // Other processes may be using its memory.

  bool judges(const Growth& growth) const { return growth.name != "device_bytes" || !is_shared; }
};

struct SoakReport {
  Judgement judgement;
  std::string backend;
  std::vector<SoakedDevice> devices;
};

// Such as "169.98 MiB -> 169.99 MiB".
std::string describe_growth(const Growth& growth);

SoakReport perform_soak(const Request& request);

}  // namespace fmoe
