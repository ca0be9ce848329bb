#include "doctor/device_findings.hpp"

#include <set>

#include "core/text.hpp"
#include "selection/verdict.hpp"

namespace fmoe {
namespace {

// Such as "cuda:1".
std::set<std::string> devices_named_in(std::string message) {
  std::ranges::replace_if(
      message, [](unsigned char c) { return std::isalnum(c) == 0 && c != ':'; }, ' ');
  std::set<std::string> ids;
  for (const std::string& word : split(message, ' ')) {
    const std::vector<std::string> parts = split(word, ':');
    if (parts.size() == 2 && matches_any({"cuda:[0-9]*", "hip:[0-9]*", "cpu:[0-9]*"}, word))
      ids.insert(parts[0] + ":" + parts[1]);
  }
  return ids;
}

}  // namespace

DeviceFindings::DeviceFindings(const Report& report, const Record& earlier)
    : m_findings(report.findings),
      m_devices(report.devices),
      m_rule_states(report.facts.value("rules", Json::object())),
      m_earlier(earlier) {}

std::vector<Finding> DeviceFindings::of(const DeviceReport& device) const {
  std::vector<Finding> own = m_findings;
  std::erase_if(own, [&](const Finding& finding) {
    const std::set<std::string> named = devices_named_in(finding.message);
    const auto is_named = [&](const DeviceReport& other) {
      return other.not_run.empty() && named.contains(other.id);
    };
    return !named.contains(device.id) && std::ranges::any_of(m_devices, is_named);
  });
  const auto before = m_earlier.devices.find(device.uuid);
  if (before == m_earlier.devices.end()) return own;
  for (const Finding& finding : before->second.findings) {
    if (finding.severity == Severity::error && !could_refute(finding, device))
      add_new_findings(own, {finding});
  }
  return own;
}

bool DeviceFindings::could_refute(const Finding& error, const DeviceReport& device) const {
  if (!device.not_run.empty() || !device.hindered.empty()) return false;
  if (m_rule_states.value(error.id, "") == "short-of-facts") return false;
  // A fault between devices shows only when they are checked together.
  return devices_named_in(error.message).size() < 2 ||
         std::ranges::all_of(m_earlier.devices, [&](const auto& entry) {
           const auto is_exercised = [&](const DeviceReport& other) {
             return other.uuid == entry.first && other.not_run.empty();
           };
           return std::ranges::count(entry.second.findings, error.message, &Finding::message) == 0 ||
                  std::ranges::any_of(m_devices, is_exercised);
         });
}

std::vector<Finding> DeviceFindings::of_host() const {
  std::vector<Finding> shared = m_findings;
  std::erase_if(shared, [&](const Finding& finding) {
    return std::ranges::any_of(m_devices, [&](const DeviceReport& device) {
      const bool names_arch = !device.arch.empty() && finding.message.find(device.arch) != std::string::npos;
      return device.not_run.empty() && (names_arch || devices_named_in(finding.message).contains(device.id));
    });
  });
  return shared;
}

}  // namespace fmoe
