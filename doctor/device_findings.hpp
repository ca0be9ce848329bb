#pragma once

#include "selection/record.hpp"

namespace fmoe {

// Deals a check's findings out to its devices, so that a check of one device cannot erase another's.
class DeviceFindings {
 public:
  // `earlier` must outlive it.
  DeviceFindings(const Report& report, const Record& earlier);

  // Those that name this device or none, and the earlier errors that this check could not refute.
  std::vector<Finding> of(const DeviceReport& device) const;

  // Those that name neither a device that was exercised nor its architecture.
  std::vector<Finding> of_host() const;

 private:
  bool could_refute(const Finding& error, const DeviceReport& device) const;

  std::vector<Finding> m_findings;
  std::vector<DeviceReport> m_devices;
  Json m_rule_states;
  const Record& m_earlier;
};

}  // namespace fmoe
