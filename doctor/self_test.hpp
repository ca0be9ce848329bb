#pragma once

#include "doctor/request.hpp"
#include "selection/select.hpp"

namespace fmoe {

struct SelfTestReport {
  Judgement judgement;
  std::string backend;
  Json rows = Json::array();  // One for each device's control run, and for each fault on it.
  size_t planted = 0;
  size_t caught = 0;
};

// A self-test takes minutes, so it tells of each device and row as it comes.
struct SelfTestListener {
  std::function<void(const DeviceReport&)> on_device;
  std::function<void(const Json& row, bool is_good)> on_row;
};

SelfTestReport perform_self_test(const Request& request, const SelfTestListener& listener);

}  // namespace fmoe
