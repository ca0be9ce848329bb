#include "reports/terminal.hpp"

#include <unistd.h>

#include <fmt/format.h>

#include "core/text.hpp"

namespace fmoe {
namespace {

class Screen {
 public:
  Screen(const Report& report, bool colour) : m_report(report), m_colour(colour) {
    headline();
    for (const DeviceReport& device : report.devices) describe(device);
    text += render_findings(report.findings, colour);
    failures();
  }

  std::string text;

 private:
  // Arguments can hold text from drivers and compilers, so each is made safe.
  template <typename... Arguments>
  void line(const char* format, const Arguments&... arguments) {
    text += fmt::format(fmt::runtime(format), one_line(fmt::to_string(arguments))...) + "\n";
  }

  size_t count(Status status) const {
    return std::ranges::count(m_report.cases, status, &CaseResult::status);
  }

  void headline() {
    text += paint(name_of(m_report.verdict), m_report.verdict, m_colour);
    line("  scope: {}{}{}", m_report.scope(), m_report.is_simulated() ? ", simulated" : "",
         m_report.partial ? ", only the cases that ran" : "");
    if (!m_report.reason.empty()) line("{}", m_report.reason);
    text += "\n";

    const Json host = m_report.facts.value("host", Json::object());
    line("host    {}, {}", host.value("name", "unknown"), host.value("os", "unknown"));
    std::vector<std::string> stack;
    for (const auto& [label, path] :
         {std::pair("CUDA driver ", "/cuda/api_version"), std::pair("HIP ", "/hip/api_version"),
          std::pair("ROCm ", "/hip/rocm_version")}) {
      const std::string version = m_report.facts.value(Json::json_pointer(path), "");
      if (!version.empty()) stack.push_back(label + version);
    }
    for (const char* package : {"torch", "triton", "freetoken"}) {
      const Json::json_pointer version(fmt::format("/packages/{}/version", package));
      if (m_report.facts.contains(version))
        stack.push_back(fmt::format("{} {}", package, m_report.facts[version].get<std::string>()));
    }
    if (!stack.empty()) line("stack   {}", join(stack, ", "));
    if (!m_report.injected.empty()) line("fault   {} (injected)", join(m_report.injected, ", "));
    if (m_report.from_record && !m_report.created.empty())
      line("record  checked {}, level {}", m_report.created, name_of(m_report.level));
    if (m_report.from_record || m_report.cases.empty()) return;
    const size_t failed = m_report.cases.size() - count(Status::pass) - count(Status::skip);
    line("cases   {} passed, {} failed, {} skipped; level {}, {} s", count(Status::pass), failed,
         count(Status::skip), name_of(m_report.level), fmt::format("{:.1f}", m_report.seconds));
  }

  void describe(const DeviceReport& device) {
    text += "\n";
    line("{}  {} ({}, {}): {}", device.id, device.name, device.arch, device.evidence,
         name_of(device.verdict));
    if (!device.not_run.empty()) line("  not checked: {}", device.not_run);
    for (const Choice& choice : m_report.selection) {
      if (choice.device != device.id) continue;
      text += fmt::format("  {:<21} ", one_line(choice.op));
      const std::string none = choice.engine.empty() ? "none" : choice.engine + ": none";
      text += paint(fmt::format("{:<19}", one_line(choice.impl.value_or(none))), choice.verdict, m_colour);
      line(" {}", choice.reason);
      if (choice.engine.empty()) continue;
      for (const auto& [name, value] : choice.variables) line("  {:<21} needs {}={}", "", name, value);
      if (!choice.arguments.empty()) line("  {:<21} needs {}", "", join(choice.arguments, " "));
    }
    describe_plugins(device);
    if (!device.coverage.models.empty()) line("  {:<21} {}", "models", join(device.coverage.models, ", "));
  }

  void describe_plugins(const DeviceReport& device) {
    std::map<std::pair<std::string, std::string>, std::array<int, 3>> tallies;
    for (const CaseResult& result : m_report.cases) {
      if (result.device != device.id || !result.impl.starts_with("plugin.")) continue;
      ++tallies[{result.op, result.impl}].at(std::min<size_t>(static_cast<size_t>(result.status), 2));
    }
    for (const auto& [name, tally] : tallies) {
      line("  {:<21} {:<19} {} passed, {} failed, {} skipped", name.first, name.second, tally[1], tally[2],
           tally[0]);
    }
  }

  // The first of each implementation; the report has them all.
  void failures() {
    std::vector<std::string> order;
    std::map<std::string, std::vector<const CaseResult*>> groups;
    for (const CaseResult& result : m_report.cases) {
      if (!result.failed()) continue;
      const std::string key = join({result.device, result.op, result.impl}, "/");
      add_once(order, key);
      groups[key].push_back(&result);
    }
    for (const std::string& key : order) {
      const CaseResult& first = *groups[key].front();
      text += "\n" + paint(name_of(first.status), Verdict::unsafe, m_colour);
      line(" {} on {}", first.id, first.device);
      line("  {}", first.detail);
      if (first.intermittent)
        line("  intermittent{}",
             m_report.partial ? "" : ": it stays in the record until `fmoe-doctor forget`");
      line("  repeat: {}", first.reproduce);
      if (groups[key].size() > 1)
        line("  {} failed in all; --json lists each", count_of(groups[key].size(), "case"));
    }
  }

  const Report& m_report;
  bool m_colour;
};

}  // namespace

bool wants_colour(int descriptor) {
  return isatty(descriptor) != 0 && !variable("NO_COLOR") && variable("TERM") != "dumb";
}

std::string paint(const std::string& text, Verdict tone, bool colour) {
  constexpr std::array kCodes = {32, 33, 33, 31};
  return colour ? fmt::format("\x1b[1;{}m{}\x1b[0m", kCodes.at(static_cast<size_t>(tone)), text) : text;
}

std::string render_findings(const std::vector<Finding>& findings, bool colour) {
  constexpr std::array kTones = {Verdict::safe, Verdict::degraded, Verdict::unsafe};
  std::string text;
  for (const Finding& finding : findings) {
    if (!finding.caused_by.empty()) {
      text += fmt::format("  and so {}: {}\n", one_line(finding.id), one_line(finding.message));
      continue;
    }
    text += fmt::format(
        "\n{} {}: {}\n",
        paint(name_of(finding.severity), kTones.at(static_cast<size_t>(finding.severity)), colour),
        one_line(finding.id), one_line(finding.message));
    if (!finding.fix.empty()) text += fmt::format("  fix: {}\n", one_line(finding.fix));
  }
  return text;
}

std::string render_probe(const Report& report, bool colour) {
  const auto count = [&](Severity severity) {
    return std::ranges::count(report.findings, severity, &Finding::severity);
  };
  std::string text =
      paint(count_of(count(Severity::error), "error") + ", " + count_of(count(Severity::warning), "warning"),
            count(Severity::error) > 0 ? Verdict::unsafe
                                       : (count(Severity::warning) > 0 ? Verdict::degraded : Verdict::safe),
            colour) +
      "  from files and versions; no kernel ran\n\n";
  const auto show = [&](const char* label, const Json& value) {
    if (value.is_string()) text += fmt::format("{:<14} {}\n", label, one_line(value.get<std::string>()));
  };
  for (const auto& [label, path] :
       {std::pair("NVIDIA driver", "/nvidia/kernel_module"), std::pair("libcuda", "/nvidia/libcuda/path"),
        std::pair("torch", "/torch/version"), std::pair("Triton", "/triton/version")}) {
    if (report.facts.contains(Json::json_pointer(path))) show(label, report.facts[Json::json_pointer(path)]);
  }
  show("NVIDIA GPUs", report.facts["nvidia"]["gpu_count"].dump());
  for (const Json& gpu : report.facts["amd"]["gpus"])
    show(gpu["visible"] == true ? "AMD GPU" : "AMD GPU, masked", gpu["target"]);
  return text + render_findings(report.findings, colour);
}

std::string render_terminal(const Report& report, bool colour) { return Screen(report, colour).text; }

}  // namespace fmoe
