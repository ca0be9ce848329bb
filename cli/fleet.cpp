// `check` on many nodes: one srun for each, since one for all would wait for the busiest and end with the
// first that is dead.

#include <mutex>

#include <fmt/format.h>

#include "cli/capture.hpp"
#include "cli/commands.hpp"
#include "cli/gating.hpp"
#include "cli/slurm.hpp"
#include "core/error.hpp"
#include "core/files.hpp"
#include "core/parallel.hpp"
#include "core/text.hpp"
#include "reports/json_report.hpp"
#include "reports/matrix.hpp"
#include "reports/saved_report.hpp"

namespace fmoe {
namespace {

Report silent_node(const SlurmNode& node, const std::string& why, const std::string& complaint = "") {
  return {.reason = why + (complaint.empty() ? "" : ": " + complaint),
          .created = utc_now(),
          .facts = {{"host", {{"name", node.name}}}, {"packages", Json::object()}},
          .not_checked = {{"this node", "it sent no report", Omission::device}}};
}

Captured check_node(const Options& options, const SlurmNode& node) {
  const FleetOptions& fleet = options.fleet;
  if (node.state.empty()) return {};
  std::vector<std::string> check = {
      fleet.program.empty() ? fs::read_symlink("/proc/self/exe").string() : fleet.program, "check",
      "--json=-"};
  check.insert(check.end(), fleet.check_arguments.begin(), fleet.check_arguments.end());
  if (!options.command.empty()) check.emplace_back("--");
  check.insert(check.end(), options.command.begin(), options.command.end());
  return run_captured(srun_command(fleet, node, check), fleet.deadline_seconds);
}

Report report_of_node(const Options& options, const SlurmNode& node, const Captured& run) {
  if (node.state.empty())
    return silent_node(node, "Slurm lists no such node" +
                                 (options.fleet.partition.empty() ? "" : " in " + options.fleet.partition));
  if (!run.status)
    return silent_node(
        node, fmt::format("stopped: no report within {} s and 64 MiB", options.fleet.deadline_seconds),
        run.complaint);
  // A task prolog may print first, and an epilog last.
  const size_t start = ("\n" + run.out).find("\n{");
  if (start == std::string::npos)
    return silent_node(node, fmt::format("no report (the node was {}; exit {})", node.state, *run.status),
                       run.complaint);
  std::string_view answer = std::string_view(run.out).substr(start);
  if (const size_t end = answer.find("\n}"); end != std::string::npos) answer = answer.substr(0, end + 2);
  Report report;
  try {
    report = parse_report(answer, "its answer");
  } catch (const UsageError& error) {
    return silent_node(node, error.what());
  }
  if (report.from_record) return silent_node(node, "its answer was written by status, and not by a check");
  const bool lacks_a_gpu = report.backend == "cpu" && options.backend != "cpu";
  if (lacks_a_gpu && report.verdict == Verdict::unsafe) report.also_unverified = "the job saw no GPU";
  if (!allows_start(report.verdict)) return report;
  if (*run.status != 0)
    return silent_node(node, fmt::format("the check ended with exit {} after its report", *run.status),
                       run.complaint);
  if (report.cases.empty()) return silent_node(node, "no case ran in its report");
  if (lacks_a_gpu) {
    report.verdict = Verdict::unverified;
    report.reason = "the job saw no GPU; --backend cpu accepts a check of the CPU paths alone";
  }
  return report;
}

}  // namespace

int fleet_command(const Options& options) {
  const Output output(options);
  const GateRules rules = gate_rules(options);
  const std::vector<SlurmNode> nodes = slurm_nodes(options.fleet);
  const fs::path folder = options.fleet.reports;
  if (!folder.empty()) {
    if (const auto problem = prepare_directory(folder))
      throw UsageError(fmt::format("cannot write {}: {}", folder.string(), *problem));
    for (const SlurmNode& node : nodes) output.require_apart("--reports", folder / (node.name + ".json"));
  }
  std::vector<HostSummary> hosts(nodes.size());
  std::string unwritten;
  {
    Progress progress;
    size_t done = 0;
    std::mutex one_report_in_memory;
    parallel_for(nodes.size(), options.fleet.parallel, [&](size_t i) {
      const Captured run = check_node(options, nodes[i]);
      const std::lock_guard lock(one_report_in_memory);
      Report report = report_of_node(options, nodes[i], run);
      accept_known_failures(options, report);
      // A node that could not be checked is unverified, and has not regressed.
      if (!report.cases.empty()) report.gate = apply_gate(rules, report);
      const std::string file = folder.empty() ? "" : (folder / (nodes[i].name + ".json")).string();
      hosts[i] = summarise_host(report, file);
      hosts[i].name = nodes[i].name;
      try {
        if (!file.empty()) write_file(file, render_json(report));
      } catch (const UsageError& error) {
        unwritten = error.what();
      }
      progress.show(++done, nodes.size(), nodes[i].name);
    });
  }
  const HostMatrix matrix(std::move(hosts));
  output.document(matrix.document(), matrix.json());
  if (!unwritten.empty()) throw UsageError(unwritten);
  return matrix.gate_failed() ? 1 : exit_code(matrix.verdict(), options.strict);
}

}  // namespace fmoe
