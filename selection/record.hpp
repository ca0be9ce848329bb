#pragma once

#include <map>

#include "selection/stamps.hpp"
#include "spec/report.hpp"

namespace fmoe {

// All that is known about one device. doctor/conclude.cpp makes it, and selection/verdict.cpp judges it.
struct DeviceRecord {
  DeviceReport device;
  bool complete = false;
  std::string checked;
  Level level = Level::quick;
  std::vector<Outcome> outcomes;
  Json selection = Json::array();  // As it was made. Readers choose again, under their own overrides.
  std::vector<Finding> findings;
  std::vector<NotChecked> not_checked;
  std::vector<CaseResult>
      at_other_seeds;          // Standing failures of cases that `outcomes` has with another seed.
  std::vector<Served> served;  // Only in the record of a layout.

  bool has_failed() const;
};

// What one set of device masks shows.
struct View {
  std::vector<std::string> uuids;  // By device index.
  std::string error;               // Why there is none.
  std::vector<int> left_out;       // Integrated GPUs beside a card, which `mask` hides.
  Variables mask;
};

// What is known about one host's devices, for one back end and Python environment, on one stack.
struct Record {
  Variables fingerprint;
  Json python;
  std::vector<Finding> findings;  // The last check's, about the whole host.
  std::map<std::string, View> views;
  std::map<std::string, DeviceRecord> devices;  // By UUID.

  // For libfmoe, which has no catalogue and loads the driver by itself.
  std::vector<Implementation> implementations;
  std::string api_version;

  Stamps stamps;                      // The rest of the stack: what the workers really used.
  std::vector<std::string> adapters;  // The files of --adapter, which a check in its place needs too.
  std::string id;                     // Tells it from the records of other stacks.
};

// The options of the last recorded run, which `status`, `env` and `run` reuse.
struct LastRun {
  std::string backend;
  std::string python;  // Empty for the active environment.

  bool operator==(const LastRun&) const = default;
};

FMOE_DECLARE_JSON(Record);
FMOE_DECLARE_JSON(LastRun);

std::string view_key(const Variables& device_masks);
std::string fingerprint_digest(const Variables& parts, const Stamps& stamps = {});

// "package triton: 3.7.1 -> 3.8.0" for each part that differs.
std::vector<std::string> describe_changes(const Variables& before, const Variables& after);

}  // namespace fmoe
