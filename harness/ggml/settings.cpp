#include "harness/ggml/settings.hpp"

#include <charconv>

#include <fmt/format.h>

#include "core/environment.hpp"
#include "core/text.hpp"
#include "harness/ggml/api.hpp"

namespace fmoe::ggml {
namespace {

constexpr int kMostThreads = 512;  // ggml's own limit.

// Each stands for an option that is read, or refused, only in a command.
constexpr std::array kUnreadVariables = {"LLAMA_ARG_UBATCH",    "LLAMA_ARG_REPACK",
                                         "LLAMA_ARG_NO_REPACK", "LLAMA_ARG_OVERRIDE_TENSOR",
                                         "LLAMA_ARG_NUMA",      "LLAMA_ARG_RPC"};

// To llama.cpp, a count that is not positive means every core.
int thread_count(const std::string& text) {
  int count = 0;
  const char* end = text.data() + text.size();
  if (text.empty() || std::from_chars(text.data(), end, count).ptr != end || count > kMostThreads)
    throw Undrivable(
        fmt::format("its count of threads must be a number up to {}, not '{}'", kMostThreads, text));
  return count > 0 ? count : std::min(usable_cores(), kMostThreads);
}

bool keeps_tensors_on_the_cpu(const std::string& overrides) {
  return std::ranges::all_of(split(overrides, ','),
                             [](const std::string& one) { return one.ends_with("=CPU"); });
}

}  // namespace

Settings read_settings(const std::vector<std::string>& arguments) {
  for (const char* name : kUnreadVariables) {
    if (variable(name))
      throw Undrivable(fmt::format("{} is set; give its option in the command instead", name));
  }
  std::string threads = variable("LLAMA_ARG_THREADS").value_or("0");
  std::optional<std::string> batch_threads;
  std::string device = variable("LLAMA_ARG_DEVICE").value_or("");
  for (size_t i = 0; i < arguments.size(); ++i) {
    const std::string& name = arguments[i];
    const std::string value = i + 1 < arguments.size() ? arguments[i + 1] : "";
    if (name == "-t" || name == "--threads") threads = value;
    if (name == "-tb" || name == "--threads-batch") batch_threads = value;
    if (name == "-dev" || name == "--device") device = value;
    if (matches_any({"--lora", "--lora-scaled", "--override-kv", "--numa", "--rpc"}, name) ||
        ((name == "-ot" || name == "--override-tensor") && !keeps_tensors_on_the_cpu(value)))
      throw Undrivable("the layer check does not yet take " + name);
  }
  return {thread_count(threads), thread_count(batch_threads.value_or(threads)), device == "none"};
}

std::vector<std::string> deciding_variables() {
  std::vector<std::string> names = {
      "LLAMA_ARG_THREADS",       "LLAMA_ARG_DEVICE",    "GGML_BACKEND_PATH",
      "GGML_CPU_DISABLE_FUSION", "GGML_CPU_TILED_MM",   "GGML_CPU_TILED_MM_FORCE",
      "GGML_KLEIDIAI_SME",       "GGML_DISABLE_VULKAN", "GGML_VK_VISIBLE_DEVICES",
      "VK_DRIVER_FILES",         "VK_ICD_FILENAMES",    "ONEAPI_DEVICE_SELECTOR",
      "OMP_THREAD_LIMIT",        "OMP_DYNAMIC"};
  names.insert(names.end(), kUnreadVariables.begin(), kUnreadVariables.end());
  return names;
}

}  // namespace fmoe::ggml
