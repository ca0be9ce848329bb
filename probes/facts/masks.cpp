#include "probes/facts/masks.hpp"

#include "core/integers.hpp"
#include "core/text.hpp"
#include "probes/host/gpus.hpp"

namespace fmoe {

void apply_mask(const std::string& name, const std::string& mask, std::vector<size_t>& devices,
                const std::function<std::optional<bool>(size_t, const std::string&)>& has_serial,
                Json& facts) {
  std::vector<size_t> kept;
  for (const std::string& raw : split(mask, ',')) {
    const std::string entry = trim(raw);
    if (ends_mask(entry)) break;
    // Files do not list the instances of a divided GPU.
    if (entry.starts_with("MIG-")) return;
    int64_t index = leading_integer(entry).value_or(-1);
    for (int64_t i = 0; entry.starts_with("GPU-") && i < std::ssize(devices); ++i) {
      const std::optional<bool> is_it = has_serial(devices[i], entry);
      if (!is_it) return;
      if (*is_it) index = i;
    }
    if (index < 0 || index >= std::ssize(devices)) {
      facts["dangling_mask"] = {{"variable", name},
                                {"value", mask},
                                {"entry", entry},
                                {"devices", devices.size()},
                                {"left", kept.size()}};
      break;
    }
    add_once(kept, devices[index]);
  }
  devices = kept;
}

bool repeats_an_entry(const std::string& mask) {
  std::set<std::string> seen;
  for (const std::string& raw : split(mask, ',')) {
    const std::string entry = trim(raw);
    const std::optional<int64_t> index = leading_integer(entry);
    if (index.value_or(-1) < 0 && !matches_any({"GPU-*", "MIG-*"}, entry)) break;
    if (!seen.insert(index ? std::to_string(*index) : entry).second) return true;
  }
  return false;
}

}  // namespace fmoe
