#include "probes/behaviour/transformer_engine.hpp"

#include "core/text.hpp"
#include "core/version.hpp"
#include "probes/host/site_packages.hpp"

namespace fmoe {
namespace {

constexpr const char* kFirstRocmCore = "transformer-engine-rocm";

// The metapackage and a source build do not say whose GPUs they are for.
Json te_distribution_facts(const Json& packages) {
  std::vector<std::string> named;
  std::set<std::string> versions;
  std::set<std::string> vendors;
  int cores = 0;
  for (const auto& [name, package] : packages.items()) {
    const bool is_core =
        matches_any({"transformer-engine-cu1[0-9]", kFirstRocmCore, "transformer-engine-rocm[0-9]*"}, name);
    if (!is_core &&
        !matches_any({"transformer-engine", "transformer-engine-*torch", "transformer-engine-*jax"}, name))
      continue;
    const std::string version = package["version"];
    named.push_back(join({name, version}, " "));
    versions.insert(version.substr(0, version.find('+')));
    // AMD's 2.2 and 2.4 wheels come with bindings under the names that NVIDIA's have.
    const bool is_neutral = name == "transformer-engine" || (!is_core && packages.contains(kFirstRocmCore));
    if (!is_neutral) vendors.insert(glob_match("*-rocm*", name) ? "amd" : "nvidia");
    cores += is_core ? 1 : 0;
  }
  Json facts = Json::object();
  if (named.empty()) return facts;
  facts = {{"distributions", join(named, ", ")}, {"version_count", versions.size()}, {"core_count", cores}};
  if (versions.size() == 1) facts["version"] = *versions.begin();
  if (!vendors.empty()) facts["vendor"] = vendors.size() == 1 ? *vendors.begin() : "both";
  return facts;
}

Json undecided_contract(const std::string& reason, const char* fix) {
  return {
      {"status", "unknown"},
      {"summary", "It is unknown what TransformerEngine's private grouped linear expects: " + reason + "."},
      {"fix", fix}};
}

Json read_contract(const Installation& installation, const std::optional<fs::path>& modules, bool has_bridge,
                   const Interpreter& parser) {
  const Tree& tree = installation.package_tree;
  const auto outside = [&](const fs::path& path) {
    const std::optional<fs::path> real = tree.resolve(path);
    return real ? Json(tree.outside(*real)) : Json();
  };
  if (parser.executable.empty())
    return undecided_contract("there is no Python to parse it",
                              "Install python3, or name one with --python.");
  const std::optional<fs::path> peft = find_module(installation, "megatron/bridge/peft", ".");
  Json neighbours = Json::array();
  for (const fs::path& file : peft ? tree.list(*peft, "*.py") : std::vector<fs::path>{}) {
    if (const Json path = outside(file); file.filename() != "utils.py" && !path.is_null())
      neighbours.push_back(path);
  }
  const Json answer = ask_python(parser, "contract",
                                 {{"callee", modules ? outside(*modules / "grouped_linear.py") : Json()},
                                  {"base", modules ? outside(*modules / "base.py") : Json()},
                                  {"has_caller", has_bridge},
                                  {"caller", peft ? outside(*peft / "utils.py") : Json()},
                                  {"neighbours", neighbours}});
  return answer.contains("error") ? undecided_contract(answer["error"], "Name a newer Python with --python.")
                                  : answer;
}

}  // namespace

Json transformer_engine_facts(const Installation& installation, const Json& packages,
                              const Interpreter& parser) {
  Json facts = te_distribution_facts(packages);
  const std::optional<fs::path> modules = find_module(installation, "transformer_engine/pytorch/module", ".");
  // An editable install can have its metadata here and its source elsewhere.
  const bool has_bridge =
      packages.contains("megatron-bridge") || find_module(installation, "megatron/bridge/peft", ".");
  if (!modules && (facts.empty() || !has_bridge)) return facts.empty() ? Json() : facts;
  const std::optional<Version> version = Version::parse(facts.value("version", ""));
  if (version && version < Version::parse("1.9") &&
      !(modules && installation.package_tree.exists(*modules / "grouped_linear.py")))
    return facts;
  const Json contract = installation.package_tree.remember("the TransformerEngine contract", [&] {
    return read_contract(installation, modules, has_bridge, parser);
  });
  facts.update(contract);
  if (contract.value("mentions_hip", false)) facts.emplace("vendor", "amd");
  return facts;
}

}  // namespace fmoe
