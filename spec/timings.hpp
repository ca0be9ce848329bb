#pragma once

// What `bench` measures. docs/bench.md describes the JSON.

#include "spec/report.hpp"

namespace fmoe {

// Speeds are for one second. Zero where it was not measured.
struct Limits {
  double device_read = 0;
  double arithmetic = 0;  // Operations on the matrix units, in bf16.
  double upload = 0;
  double host_read = 0;
  int threads = 0;  // That read the host's memory, and run CPU experts.
  size_t device_memory = 0;
  size_t host_memory = 0;  // Available.
};

struct Timing {
  std::string device;
  std::string op;
  std::string impl;
  std::string engine;  // Empty for our own.
  std::string parameters;
  int tokens = 0;
  double microseconds = 0;
  double share_of_limit = 0;
  std::string not_timed;  // Why, if it was not.
  bool failed = false;
};

enum class Placement { gpu, offload, cpu, hybrid };
FMOE_NAMES(Placement, "gpu", "offload", "cpu", "hybrid")

struct Estimate {
  Placement placement = Placement::gpu;
  double microseconds = 0;  // For one token through every expert layer. Zero when it is not possible.
  std::string reason;
};

struct DeviceTimings {
  DeviceReport device;
  Limits limits;
  std::vector<Timing> timings;
  std::vector<Estimate> advice;  // The best first.
};

struct BenchReport {
  Report checked;  // The record's, with the selection that the timings lead to.
  std::string model;
  std::vector<DeviceTimings> devices;
};

FMOE_DECLARE_JSON(Limits);

}  // namespace fmoe
