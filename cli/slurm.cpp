#include "cli/slurm.hpp"

#include <cmath>
#include <set>

#include <fmt/format.h>

#include "cli/capture.hpp"
#include "core/error.hpp"
#include "core/text.hpp"

namespace fmoe {
namespace {

constexpr double kSecondsForAQuery = 60;

std::vector<std::string> ask_slurm(const std::vector<std::string>& command) {
  const Captured answer = run_captured(command, kSecondsForAQuery);
  if (answer.status != 0)
    throw std::runtime_error(command[0] + " failed: " + (answer.status ? answer.complaint : "no answer"));
  return split(answer.out, '\n');
}

}  // namespace

int gpus_in_gres(std::string_view gres) {
  int gpus = 0;
  // A comma in a list of sockets leaves a part that is no GPU.
  for (const std::string& resource : split(gres, ',')) {
    const std::vector<std::string> fields = split(resource.substr(0, resource.find('(')), ':');
    if (fields.empty() || fields[0] != "gpu") continue;
    const bool counted =
        fields.back().size() < 6 && fields.back().find_first_not_of("0123456789") == std::string::npos;
    gpus += counted ? std::stoi(fields.back()) : 1;
  }
  return gpus;
}

std::vector<SlurmNode> slurm_nodes(const FleetOptions& fleet) {
  std::vector<std::string> query = {"sinfo", "--Node", "--noheader", "--format=%N|%T|%R|%G"};
  if (!fleet.partition.empty()) query.push_back("--partition=" + fleet.partition);
  std::map<std::string, SlurmNode> known;
  std::vector<std::string> names;
  for (const std::string& line : ask_slurm(query)) {
    const std::vector<std::string> fields = split(trim(line), '|');
    if (fields.size() != 4) continue;
    known.try_emplace(fields[0], SlurmNode{fields[0], fields[1], {}, gpus_in_gres(fields[3])})
        .first->second.partitions.push_back(fields[2]);
    names.push_back(fields[0]);
  }
  const std::string wanted = fleet.nodes.empty() ? variable("SLURM_JOB_NODELIST").value_or("") : fleet.nodes;
  if (!wanted.empty()) {
    const Captured list = run_captured({"scontrol", "--", "show", "hostnames", wanted}, kSecondsForAQuery);
    names = split(list.out, '\n');
    if (list.status != 0 || names.empty())
      throw UsageError(fmt::format("--nodes {}: {}", wanted, list.complaint));
  }
  if (names.empty())
    throw UsageError("Slurm lists no node" + (fleet.partition.empty() ? "" : " in " + fleet.partition));
  std::vector<SlurmNode> nodes;
  std::set<std::string> seen;
  for (const std::string& name : names) {
    if (name.find_first_of("/[]") != std::string::npos)
      throw UsageError(fmt::format("--nodes {} is no list of nodes, such as gpu[01-16]", wanted));
    if (seen.insert(name).second) nodes.push_back(known.try_emplace(name, SlurmNode{name}).first->second);
  }
  return nodes;
}

std::vector<std::string> srun_command(const FleetOptions& fleet, const SlurmNode& node,
                                      const std::vector<std::string>& command) {
  // Slurm's own limit frees the node even if this process is cut off from it.
  std::vector<std::string> words = {"srun",
                                    fmt::format("--immediate={}", fleet.wait_seconds),
                                    fmt::format("--time={}", std::ceil(fleet.deadline_seconds / 60)),
                                    "--nodes=1",
                                    "--ntasks=1",
                                    "--nodelist=" + node.name,
                                    "--partition=" + join(node.partitions, ","),
                                    "--exclusive",
                                    "--mem=0",
                                    "--job-name=fmoe-doctor",
                                    "--quit-on-interrupt"};
  if (node.gpus > 0) words.push_back(fmt::format("--gres=gpu:{}", node.gpus));
  words.insert(words.end(), fleet.srun_arguments.begin(), fleet.srun_arguments.end());
  words.insert(words.end(), command.begin(), command.end());
  return words;
}

}  // namespace fmoe
