#include "selection/record.hpp"

#include <fmt/format.h>

#include "core/hash.hpp"

namespace fmoe {

FMOE_DEFINE_JSON(DeviceRecord, device, complete, checked, level, outcomes, selection)
FMOE_DEFINE_JSON(View, uuids, error, left_out, mask)
FMOE_DEFINE_JSON(LastRun, backend, python, devices)

void to_json(Json& json, const Record& value) {
  json = {{"fingerprint", value.fingerprint}, {"python", value.python},
          {"findings", value.findings},       {"views", value.views},
          {"devices", value.devices},         {"implementations", value.implementations},
          {"api_version", value.api_version}};
}

// The first records of schema 1 lack the last two.
void from_json(const Json& json, Record& value) {
  json.at("fingerprint").get_to(value.fingerprint);
  value.python = json.at("python");
  json.at("findings").get_to(value.findings);
  json.at("views").get_to(value.views);
  json.at("devices").get_to(value.devices);
  value.implementations = json.value("implementations", std::vector<Implementation>{});
  value.api_version = json.value("api_version", "");
}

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
