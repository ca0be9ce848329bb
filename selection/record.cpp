#include "selection/record.hpp"

#include <fmt/format.h>

#include "core/hash.hpp"

namespace fmoe {

FMOE_DEFINE_JSON(View, uuids, error, left_out, mask)
FMOE_DEFINE_JSON(LastRun, backend, python)

bool DeviceRecord::has_failed() const {
  return device.wedged || std::ranges::count(findings, Severity::error, &Finding::severity) > 0 ||
         std::ranges::any_of(outcomes, [](const Outcome& outcome) { return !outcome.failures.empty(); });
}

void to_json(Json& json, const DeviceRecord& value) {
  json = {{"device", value.device},
          {"complete", value.complete},
          {"checked", value.checked},
          {"level", value.level},
          {"outcomes", value.outcomes},
          {"selection", value.selection},
          {"findings", value.findings},
          {"not_checked", value.not_checked},
          {"at_other_seeds", value.at_other_seeds}};
  if (!value.served.empty()) json["served"] = value.served;
}

// A new field goes among the optional ones, so that an earlier release's record still opens.
void from_json(const Json& json, DeviceRecord& value) {
  value = {json.at("device"), json.at("complete"), json.at("checked"), json.at("level"), json.at("outcomes")};
  FMOE_READ_OPTIONAL(selection, findings, not_checked, at_other_seeds, served)
}

void to_json(Json& json, const Record& value) {
  json = {{"fingerprint", value.fingerprint}, {"python", value.python},
          {"findings", value.findings},       {"views", value.views},
          {"devices", value.devices},         {"implementations", value.implementations},
          {"api_version", value.api_version}, {"stamps", value.stamps},
          {"adapters", value.adapters},       {"id", value.id}};
}

void from_json(const Json& json, Record& value) {
  json.at("fingerprint").get_to(value.fingerprint);
  value.python = json.at("python");
  json.at("findings").get_to(value.findings);
  json.at("views").get_to(value.views);
  json.at("devices").get_to(value.devices);
  FMOE_READ_OPTIONAL(implementations, api_version, stamps, adapters, id)
}

std::string view_key(const Variables& device_masks) { return dump_json(device_masks); }

std::string fingerprint_digest(const Variables& parts, const Stamps& stamps) {
  return digest(dump_json(parts) + digest_of(stamps));
}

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
