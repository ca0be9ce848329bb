#include "selection/record.hpp"

#include <fmt/format.h>

#include "core/hash.hpp"

namespace fmoe {

FMOE_DEFINE_JSON(DeviceRecord, device, complete, checked, level, outcomes, selection)
FMOE_DEFINE_JSON(View, uuids, error, left_out, mask)
FMOE_DEFINE_JSON(Record, fingerprint, python, findings, views, devices)
FMOE_DEFINE_JSON(LastRun, backend, python, devices)

std::string view_key(const Variables& device_masks) { return dump_json(device_masks); }

std::string fingerprint_digest(const Variables& parts) { return digest(dump_json(parts)); }

std::vector<std::string> describe_changes(const Variables& before, const Variables& after) {
  Variables all = before;
  all.insert(after.begin(), after.end());
  std::vector<std::string> changes;
  for (const auto& [name, ignored] : all) {
    const std::string was = before.contains(name) ? before.at(name) : "absent";
    const std::string is = after.contains(name) ? after.at(name) : "absent";
    // Compared as saved, since saving replaces invalid UTF-8.
    if (dump_json(was) != dump_json(is)) changes.push_back(fmt::format("{}: {} -> {}", name, was, is));
  }
  return changes;
}

}  // namespace fmoe
