#include "probes/facts/facts.hpp"

#include "core/text.hpp"
#include "probes/facts/pci.hpp"

namespace fmoe {

std::optional<std::string> Installation::variable(const std::string& name) const {
  const auto found = variables.find(name);
  return found == variables.end() ? std::nullopt : std::optional(found->second);
}

Json installation_facts(const Installation& installation) {
  const Json pci = pci_facts(installation.tree);
  Json facts = package_facts(installation);
  facts.update({{"system", system_facts(installation)},
                {"pci", pci},
                {"nvidia", nvidia_facts(installation, pci)},
                {"amd", amd_facts(installation)}});
  facts["system"]["gpu_count"] =
      facts["nvidia"]["gpu_count"].get<int>() + facts["amd"]["discrete_count"].get<int>();
  return facts;
}

Variables reportable_variables(const Variables& all) {
  Variables kept = all;
  std::erase_if(kept, [](const auto& item) {
    return !matches_any({"FREETOKEN_*", "*_VISIBLE_DEVICES", "HSA_OVERRIDE_GFX_VERSION", "LD_LIBRARY_PATH",
                         "PATH", "CC"},
                        item.first) ||
           matches_any({"*_KEY*", "*SECRET*", "*PASSWORD*", "*_TOKEN", "*CREDENTIAL*"}, item.first) ||
           item.first.find_first_not_of("ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_") != std::string::npos;
  });
  return kept;
}

}  // namespace fmoe
