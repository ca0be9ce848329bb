#include "runtime/hip/kfd.hpp"

#include <unistd.h>

#include <fmt/format.h>

#include "core/files.hpp"
#include "core/text.hpp"

namespace fmoe::hip {
namespace {

std::string pci_address_of(const fs::path& node) {
  const auto number = [&](const char* key) {
    return std::strtoul(read_field(node / "properties", key, ' ').value_or("0").c_str(), nullptr, 10);
  };
  const unsigned long location = number("location_id");
  return fmt::format("{:04x}:{:02x}:{:02x}.{:x}", number("domain"), location >> 8, location >> 3 & 31,
                     location & 7);
}

}  // namespace

int count_compute_processes(const fs::path& root, const std::string& pci) {
  const fs::path kfd = root / "sys/class/kfd/kfd";
  std::vector<std::string> gpu_ids;
  for (const fs::path& node : list_directory(kfd / "topology/nodes")) {
    if (pci_address_of(node) == pci) gpu_ids.push_back(trim(try_read_file(node / "gpu_id").value_or("")));
  }
  const auto computes_there = [&](const fs::path& process) {
    return process.filename() != std::to_string(getpid()) &&
           std::ranges::any_of(list_directory(process / "queues"), [&](const fs::path& queue) {
             return contains(gpu_ids, trim(try_read_file(queue / "gpuid").value_or("unknown")));
           });
  };
  return static_cast<int>(std::ranges::count_if(list_directory(kfd / "proc"), computes_there));
}

}  // namespace fmoe::hip
