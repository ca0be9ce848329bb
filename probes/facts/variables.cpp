#include "probes/facts/variables.hpp"

#include <fmt/format.h>

#include "core/text.hpp"
#include "core/version.hpp"
#include "probes/facts/code_fit.hpp"
#include "probes/facts/variable_forms.hpp"
#include "probes/host/site_packages.hpp"

namespace fmoe {
namespace {

bool is_digits(std::string_view text) {
  return !text.empty() && text.find_first_not_of("0123456789") == text.npos;
}

bool is_gfx_version(const std::string& value) {
  const std::string text = value.substr(std::min(value.find_first_not_of(' '), value.size()));
  const std::vector<std::string> parts = split(text, '.');
  const Version version = Version::parse(text).value_or(Version());
  return parts.size() == 3 && join(parts, ".") == text && std::ranges::all_of(parts, is_digits) &&
         version.part(0) <= 63 && version.part(1) <= 255 && version.part(2) <= 255;
}

// "9.0a 10.0" gives sm_90a and sm_100. Nothing for any other spelling.
std::optional<std::set<std::string>> targets_in_list(const std::string& value) {
  std::set<std::string> targets;
  for (std::string word : split(value, ' ')) {
    if (!matches_any({"[0-9].[0-9]", "[0-9].[0-9][af]", "1[0-9].[0-9]", "1[0-9].[0-9][af]"}, word))
      return std::nullopt;
    std::erase(word, '.');
    targets.insert("sm_" + word);
  }
  return targets;
}

class VariableChecks {
 public:
  VariableChecks(const Installation& installation, const Json& facts)
      : m_installation(installation), m_facts(facts) {
    if (facts["amd"]["compute_count"] > 0) check_rocm();
    if (facts["nvidia"]["gpu_count"] > 0) check_cuda();
    for (const auto& [name, problem] : malformed_variables(installation, facts)) {
      add(name, problem.text);
      if (problem.is_ignored) found.back()["ignored"] = true;
    }
  }

  Json found = Json::array();

 private:
  void check_rocm() {
    for (const auto& [name, value] : m_installation.variables) {
      if (glob_match("HSA_OVERRIDE_GFX_VERSION*", name) && !is_gfx_version(value))
        add(name, "ROCm takes only three numbers, such as 9.4.2, and otherwise finds no GPU",
            m_facts["nvidia"]["gpu_count"] == 0);
    }
    // torch and tvm-ffi take the first that is set, and an empty ROCM_HOME for unset.
    const char* name = m_installation.variable("ROCM_HOME").value_or("").empty() ? "ROCM_PATH" : "ROCM_HOME";
    if (const auto home = m_installation.variable(name);
        home && !(home->starts_with('/') && m_installation.tree.exists(*home)))
      add(name, "there is no such folder, and kernels that are built at first use look for hipcc in it");
  }

  void check_cuda() {
    if (const auto order = m_installation.variable("CUDA_DEVICE_ORDER");
        order && !matches_any({"", "FASTEST_FIRST", "PCI_BUS_ID"}, *order))
      add("CUDA_DEVICE_ORDER", "CUDA knows only FASTEST_FIRST and PCI_BUS_ID");
    if (has("flashinfer")) check_target_list("FLASHINFER_CUDA_ARCH_LIST", "FlashInfer", false);
    // FreeToken adds PTX for the newest target, which serves every later GPU.
    if (has("tvm_ffi") && has("freetoken")) check_target_list("TVM_FFI_CUDA_ARCH_LIST", "FreeToken", true);
  }

  void check_target_list(const char* name, const char* builder, bool adds_ptx) {
    const std::optional<std::string> value = m_installation.variable(name);
    if (!value || (adds_ptx && trim(*value).empty())) return;
    std::optional<std::set<std::string>> built = targets_in_list(*value);
    if (!built || built->empty()) {
      add(name, fmt::format("{} takes targets such as 9.0 or 10.0a, with spaces between", builder));
      return;
    }
    for (const std::string& target : adds_ptx ? *built : std::set<std::string>{})
      built->insert("compute_" + target.substr(3) + "/0.0");
    for (const Json& target : m_facts["targets"]) {
      const CodeFit fit = fit_of(*built, target["name"]);
      if (text_at(target, "/name").starts_with("sm_") && !fit.native && !fit.ptx_isa)
        add(name, fmt::format("{} then builds no code for {}", builder, text_at(target, "/name")));
    }
  }

  bool has(const char* module) const { return find_module(m_installation, module).has_value(); }

  void add(const std::string& name, const std::string& problem, bool stops_driver = false) {
    // No right value is long, and a wrong one might be a secret that was pasted in the wrong place.
    constexpr size_t kLongestShown = 19;
    const std::string& value = m_installation.variables.at(name);
    const bool is_shown = value.size() <= kLongestShown || !reportable_variables({{name, value}}).empty() ||
                          matches_any({"*_ARCH_LIST", "GPU_ARCHS"}, name);
    found.push_back({{"name", name},
                     {"value", is_shown ? value : "..."},
                     {"problem", problem},
                     {"stops_driver", stops_driver}});
  }

  const Installation& m_installation;
  const Json& m_facts;
};

}  // namespace

Json bad_variable_facts(const Installation& installation, const Json& facts) {
  return VariableChecks(installation, facts).found;
}

}  // namespace fmoe
