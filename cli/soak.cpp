#include "doctor/soak.hpp"

#include <fmt/format.h>

#include "cli/commands.hpp"
#include "cli/output.hpp"
#include "core/text.hpp"
#include "reports/terminal.hpp"

namespace fmoe {
namespace {

std::string soak_text(const SoakedDevice& soaked) {
  const auto& [device, plan, result, is_shared] = soaked;
  std::string text = fmt::format(
      "\n{}  {} ({}), handshake {}, hybrid {}\n  {} rebuilds, {} judged calls and {} handshakes in {:.0f} "
      "s\n",
      device.id, one_line(device.name), device.evidence, plan.handshake, plan.hybrid, result.rebuilds,
      result.calls, result.handshakes, result.seconds);
  for (const Growth& growth : result.growth) {
    text +=
        fmt::format("  {:<13} {}{}{}\n", growth.name, describe_growth(growth), growth.grew ? ", growing" : "",
                    soaked.judges(growth) ? "" : " (shared, so not judged)");
  }
  return text;
}

Json soak_json(const SoakedDevice& soaked) {
  const auto& [device, plan, result, is_shared] = soaked;
  Json json = {
      {"device", device.id},         {"name", device.name},
      {"evidence", device.evidence}, {"handshake", plan.handshake},
      {"hybrid", plan.hybrid},       {"rebuilds", result.rebuilds},
      {"calls", result.calls},       {"handshakes", result.handshakes},
      {"seconds", result.seconds},   {"stopped_by", result.stopped_by ? Json(*result.stopped_by) : Json()},
      {"growth", Json::object()}};
  for (const Growth& growth : result.growth)
    json["growth"][growth.name] = {{"first", growth.first}, {"last", growth.last}, {"grew", growth.grew}};
  return json;
}

}  // namespace

int soak_command(const Options& options) {
  const Output output(options);
  const SoakReport report = perform_soak(options);
  const auto& [verdict, reason, also_unverified] = report.judgement;
  std::string text = options.inject ? "fault   " + *options.inject + " (injected)\n" : "";
  Json devices = Json::array();
  for (const SoakedDevice& soaked : report.devices) {
    text += soak_text(soaked);
    devices.push_back(soak_json(soaked));
  }
  const Json json = {{"schema_version", kSchemaVersion},
                     {"verdict", verdict},
                     {"reason", reason},
                     {"backend", report.backend},
                     {"seed", options.seed},
                     {"injected", options.inject ? Json::array({*options.inject}) : Json::array()},
                     {"devices", devices}};
  output.both(fmt::format("{}  soak: {}\n{}", paint(name_of(verdict), verdict, output.colour()),
                          reason.empty() ? "no wrong answer, and no growth" : one_line(reason), text),
              dump_json(json, 2) + "\n");
  return exit_code(verdict, false);
}

}  // namespace fmoe
