#include "runtime/hip/kfd.hpp"

#include <set>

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

std::map<std::string, int> compute_processes(const fs::path& root) {
  const fs::path kfd = root / "sys/class/kfd/kfd";
  const auto text = [](const fs::path& path) { return trim(try_read_file(path).value_or("")); };
  std::map<std::string, std::string> address_of_id;
  for (const fs::path& node : list_directory(kfd / "topology/nodes"))
    address_of_id[text(node / "gpu_id")] = pci_address_of(node);
  std::map<std::string, int> counts;
  for (const fs::path& process : list_directory(kfd / "proc")) {
    std::set<std::string> addresses;
    for (const fs::path& queue : list_directory(process / "queues"))
      addresses.insert(address_of_id[text(queue / "gpuid")]);
    for (const std::string& address : addresses) ++counts[address];
  }
  counts.erase("");
  return counts;
}

}  // namespace fmoe::hip
