// For libFuzzer; scripts/fuzz builds and runs it. The first byte chooses a parser of binary files, or a text
// file of a staged host, whose facts are then read.

#include <fstream>

#include "../unit/scratch.hpp"
#include "parsers.hpp"
#include "probes/facts/facts.hpp"
#include "probes/redact.hpp"

namespace fmoe {
namespace {

constexpr auto kHostFiles = std::to_array<std::pair<const char*, const char*>>({
    {"etc/ld.so.conf", "/opt/lib"},
    {"proc/driver/nvidia/version", "NVRM version: 580.95.05"},
    {"proc/driver/nvidia/gpus/0/information", "Model: NVIDIA H100"},
    {"proc/self/cgroup", "0::/"},
    {"proc/self/limits", ""},
    {"proc/meminfo", ""},
    {"proc/mounts", ""},
    {"sys/fs/cgroup/memory.max", "4294967296"},
    {"sys/fs/cgroup/memory.current", "0"},
    {"sys/fs/cgroup/memory.stat", "active_file 0"},
    {"sys/class/kfd/kfd/topology/nodes/1/properties", "gfx_target_version 90402"},
    {"site/torch/version.py", "__version__ = '2'"},
    {"site/torch-2.dist-info/METADATA", ""},
    {"site/sglang_kernel-1.dist-info/RECORD", ""},
    {"site/__editable___a_finder.py", ""},
    {"usr/local/cuda/bin/nvcc", ""},
});

void read_host_with(size_t file, const std::string& text) {
  static const Scratch host;
  for (size_t i = 0; i < kHostFiles.size(); ++i)
    host.add(kHostFiles[i].first, i == file ? text : kHostFiles[i].second);
  const Tree tree(host.root);
  // Past the last file, the text is the masks.
  const Variables masks = {{"CUDA_VISIBLE_DEVICES", text}, {"HSA_OVERRIDE_GFX_VERSION", text}};
  const Installation installation{tree, file < kHostFiles.size() ? Variables{} : masks, tree, {"/site"}};
  dump_json(Redactor().of_json(installation_facts(installation, read_host(installation, {}), {})));
}

}  // namespace
}  // namespace fmoe

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (size == 0) return 0;
  const std::string text(data + 1, data + size);
  if (data[0] < 128) {
    fmoe::parse_as(data[0] % fmoe::kBinaryParsers, text);
  } else {
    fmoe::read_host_with(data[0] % (fmoe::kHostFiles.size() + 1), text);
  }
  return 0;
}
