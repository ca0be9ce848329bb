#pragma once

#include "cli/options.hpp"

namespace fmoe {

struct SlurmNode {
  std::string name;
  std::string state;  // Empty when Slurm does not list it.
  std::vector<std::string> partitions;
  int gpus = 0;
};

// Those of --nodes, else of the allocation that we are in, else all of --partition or of the cluster.
std::vector<SlurmNode> slurm_nodes(const FleetOptions& fleet);

// The GPUs in a node's generic resources, such as "gpu:a100:2(S:0,1),gpu:1,shard:8".
int gpus_in_gres(std::string_view gres);

// Starts `command` alone on the node with all of its GPUs, at once or not at all.
std::vector<std::string> srun_command(const FleetOptions& fleet, const SlurmNode& node,
                                      const std::vector<std::string>& command);

}  // namespace fmoe
