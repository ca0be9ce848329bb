#include "probes/host/installation.hpp"

#include "core/text.hpp"
#include "spec/engine.hpp"

namespace fmoe {
namespace {

// As Hugging Face, OpenAI, GitHub, GitLab, Slack and AWS issue them, or a JSON web token.
bool holds_token(std::string text) {
  constexpr size_t kShortestToken = 20;
  std::ranges::replace_if(
      text, [](char c) { return contains(std::string_view("=,;:\"'"), c); }, ' ');
  return std::ranges::any_of(split(text, ' '), [](const std::string& word) {
    return word.size() >= kShortestToken && !contains(word, '/') &&
           matches_any({"hf_*", "sk-*", "gh?_*", "github_pat_*", "glpat-*", "xox?-*", "A[KS]IA*", "eyJ*"},
                       word);
  });
}

bool is_secret(const std::string& name, const std::string& value) {
  return matches_any({"*_KEY*", "*APIKEY*", "*SECRET*", "*PASSW*", "*_PASS", "*_TOKEN", "*_TOKEN_*", "*AUTH*",
                      "*CREDENTIAL*", "*COOKIE*"},
                     upper(name)) ||
         matches_any({"*://*@*", "*://*[?]*=*", "*://*token=*", "*key=*", "*[-_]key *", "*[-_]token[ =]*",
                      "token=*", "*secret[ =]*", "*password[ =]*", "*bearer *"},
                     lower(value)) ||
         holds_token(value);
}

}  // namespace

bool may_be_credential(const std::string& name, const std::string& value) {
  const bool is_setting = (value.size() < 4 && value.find_first_not_of("0123456789") == std::string::npos) ||
                          matches_any({"true", "false"}, lower(value));
  return is_secret(name, "") && !is_setting;
}

bool changes_behaviour(const std::string& variable) {
  const bool is_an_engines = std::ranges::any_of(builtin_engines(), [&](const Engine& engine) {
    return std::ranges::any_of(engine.variables,
                               [&](const std::string& glob) { return glob_match(glob, variable); });
  });
  return (is_an_engines || matches_any({"TRITON_*",
                                        "PYTHONPATH",
                                        "PYTHONHOME",
                                        "LD_PRELOAD",
                                        "LD_AUDIT",
                                        "CUBLAS*",
                                        "NVIDIA_TF32_OVERRIDE",
                                        "CUDA_FORCE_PTX_JIT",
                                        "CUDA_LAUNCH_BLOCKING",
                                        "HSA_*",
                                        "HIP_LAUNCH_BLOCKING",
                                        "HIP_FORCE_DEV_KERNARG",
                                        "GPU_STREAMOPS_CP_WAIT",
                                        "GPU_MAX_HW_QUEUES",
                                        "DEBUG_CLR_*",
                                        "DEBUG_HIP_*",
                                        "AMD_SERIALIZE_*",
                                        "AMD_DIRECT_DISPATCH",
                                        "AMD_COMGR_*",
                                        "HIPRTC_*",
                                        "ROC_*",
                                        "PYTORCH_*ALLOC_CONF",
                                        "FMOE_SIMULATED_HIP"},
                                       variable)) &&
         !matches_any({"*CACHE*", "TRITON_HOME"}, variable) && !is_secret(variable, "");
}

Variables reportable_variables(const Variables& all) {
  Variables kept = all;
  std::erase_if(kept, [](const auto& item) {
    const auto& [name, value] = item;
    const bool is_listed =
        changes_behaviour(name) ||
        matches_any({"FREETOKEN_*", "*_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "GPU_DEVICE_ORDINAL",
                     "LD_LIBRARY_PATH", "PATH", "CC", "CUDA_HOME", "CUDA_PATH", "ROCM_PATH", "ROCM_HOME",
                     "HIP_PATH", "VIRTUAL_ENV", "CONDA_PREFIX", "NCCL_P2P_DISABLE", "FMOE_*_IMPL"},
                    name);
    return !is_listed || is_secret(name, value);
  });
  return kept;
}

}  // namespace fmoe
