#include "probes/facts/facts.hpp"

#include "core/text.hpp"
#include "probes/facts/builders.hpp"
#include "probes/facts/caches.hpp"
#include "probes/facts/pci.hpp"
#include "probes/facts/variables.hpp"

namespace fmoe {
namespace {

// What programs would be asked to run on. An integrated GPU beside a card is a finding of its own.
std::vector<std::string> visible_targets(const Json& facts) {
  std::vector<std::string> targets;
  for (const Json& gpu : facts["nvidia"]["gpus"]) {
    if (gpu["visible"] == true && gpu.contains("target")) add_once(targets, gpu["target"].get<std::string>());
  }
  const bool has_card = !targets.empty() || facts["amd"].contains("mask_for_discrete");
  for (const Json& gpu : facts["amd"]["gpus"]) {
    if (gpu["visible"] == true && !(has_card && gpu["integrated"] == true))
      add_once(targets, gpu.value("runs_as", gpu["target"].get<std::string>()));
  }
  return targets;
}

// Only when no GPU is left for MoE work: hiding one vendor's is how a mixed host chooses the other's.
void add_hiding_mask(const Variables& masks, Json& facts) {
  std::optional<std::string> mask;
  for (const auto& [backend, count] :
       {std::pair("hip", facts["amd"]["compute_count"]), std::pair("cuda", facts["nvidia"]["gpu_count"])}) {
    if (count == 0) continue;
    mask = hiding_mask(masks, backend);
    if (!mask) return;
  }
  if (mask) facts["system"]["hiding_mask"] = {{"variable", *mask}, {"value", masks.at(*mask)}};
}

}  // namespace

Json kept_whole(const Installation& installation, const std::string& key,
                const std::function<Json()>& gather) {
  return installation.package_tree.remember(
      key, [&] { return installation.tree.is_snapshot() ? Json() : gather(); });
}

Json installation_facts(const Installation& installation, const Host& host,
                        const std::vector<std::string>& targets) {
  const Json pci = pci_facts(installation.tree);
  Json facts = facts_of(host);
  facts.update(package_facts(installation));
  facts.update({{"system", system_facts(installation, host)},
                {"variables", reportable_variables(installation.variables)},
                {"pci", pci},
                {"nvidia", nvidia_facts(installation, host, pci)}});
  facts["amd"] = amd_facts(installation, facts["nvidia"]["gpu_count"] > 0);
  // Any AMD desktop has a display controller, so it takes an Instinct card or a ROCm torch to ask for ROCm.
  facts["amd"]["expected"] = host.gpus.amd_present || text_at(facts, "/torch/vendor") == "amd";
  if (facts["amd"]["expected"] == true && has_other_gpu_under_wsl(installation.tree))
    facts["amd"].update({{"through_wsl", true}, {"gpu_count", 1}, {"compute_count", 1}});
  facts["system"]["gpu_count"] =
      facts["nvidia"]["gpu_count"].get<int>() + facts["amd"]["compute_count"].get<int>();
  add_hiding_mask(host.masks, facts);
  facts["targets"] = Json::array();
  for (const std::string& target : targets.empty() ? visible_targets(facts) : targets) {
    const std::string name = target.substr(0, target.find(':'));
    facts["targets"].push_back(
        {{"name", name},
         {"has_torch_device_package", facts["packages"].contains("amd-torch-device-" + name)}});
  }
  // An empty list would say that no rule about a GPU can match.
  if (facts["targets"].empty() && facts["nvidia"]["gpu_count"] > 0 && !hiding_mask(host.masks, "cuda"))
    facts["targets"] = nullptr;
  facts["toolchain"] = toolchain_facts(installation, facts);
  facts["builders"] = kept_whole(installation, "the builders for " + dump_json(facts["targets"]),
                                 [&] { return builder_facts(installation, facts); });
  facts["caches"] = kept_whole(installation, "the caches for " + dump_json(facts["targets"]),
                               [&] { return cache_facts(installation, facts); });
  facts["bad_variables"] = kept_whole(installation, "the bad variables for " + dump_json(facts["targets"]),
                                      [&] { return bad_variable_facts(installation, facts); });
  facts["extensions"] = extension_facts(installation, facts);
  return facts;
}

Json unknown_facts(const Installation& installation) {
  std::map<std::string, std::string> all = installation.tree.unknown();
  all.insert(installation.package_tree.unknown().begin(), installation.package_tree.unknown().end());
  Json list = Json::array();
  for (const auto& [path, reason] : all) list.push_back({{"path", path}, {"reason", reason}});
  return list;
}

}  // namespace fmoe
