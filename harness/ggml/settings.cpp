#include "harness/ggml/settings.hpp"

#include <charconv>
#include <limits>

#include <fmt/format.h>

#include "core/environment.hpp"
#include "core/text.hpp"
#include "harness/ggml/api.hpp"

namespace fmoe::ggml {
namespace {

constexpr int kMostThreads = 512;  // ggml's own limit.
constexpr int kEveryLayer = std::numeric_limits<int>::max();
// What --gpu-layers may count after the last MoE layer: a dense one, one that predicts, and the output.
constexpr int kMostLaterLayers = 3;

// Each stands for an option that is read, or refused, only in a command.
constexpr std::array kUnreadVariables = {"LLAMA_ARG_UBATCH",
                                         "LLAMA_ARG_REPACK",
                                         "LLAMA_ARG_NO_REPACK",
                                         "LLAMA_ARG_NUMA",
                                         "LLAMA_ARG_RPC",
                                         "LLAMA_ARG_MODEL_DRAFT",
                                         "LLAMA_ARG_SPEC_DRAFT_MODEL",
                                         "LLAMA_ARG_HFD_REPO",
                                         "LLAMA_ARG_SPEC_DRAFT_HF_REPO"};

struct Option {
  std::vector<std::string_view> spellings;
  const char* variable = nullptr;
  bool is_switch = false;
};

const std::map<std::string, Option>& llama_options() {
  static const std::map<std::string, Option> options = {
      {"threads", {{"-t", "--threads"}, "LLAMA_ARG_THREADS"}},
      {"threads-batch", {{"-tb", "--threads-batch"}}},
      {"device", {{"-dev", "--device"}, "LLAMA_ARG_DEVICE"}},
      {"split-mode", {{"-sm", "--split-mode"}, "LLAMA_ARG_SPLIT_MODE"}},
      {"main-gpu", {{"-mg", "--main-gpu"}, "LLAMA_ARG_MAIN_GPU"}},
      {"gpu-layers", {{"-ngl", "--gpu-layers", "--n-gpu-layers"}, "LLAMA_ARG_N_GPU_LAYERS"}},
      {"n-cpu-moe", {{"-ncmoe", "--n-cpu-moe"}, "LLAMA_ARG_N_CPU_MOE"}},
      {"override-tensor", {{"-ot", "--override-tensor"}, "LLAMA_ARG_OVERRIDE_TENSOR"}},
      {"cpu-moe", {{"-cmoe", "--cpu-moe"}, "LLAMA_ARG_CPU_MOE", true}},
      {"moe-cache-mib", {{"--moe-cache-mib"}, "LLAMA_ARG_MOE_CACHE_MIB"}},
      {"no-host", {{"--no-host"}, "LLAMA_ARG_NO_HOST", true}},
      {"op-offload", {{"--op-offload", "--no-op-offload"}, nullptr, true}},
  };
  return options;
}

// The values of each option, its variable's first. A switch has "on" or "off".
class GivenOptions {
 public:
  explicit GivenOptions(const std::vector<std::string>& arguments) {
    for (const auto& [name, option] : llama_options()) {
      std::vector<std::string>& values = m_values[name];
      if (const auto value = option.variable != nullptr ? variable(option.variable) : std::nullopt) {
        const bool is_on = matches_any({"on", "enabled", "true", "1"}, *value);
        values.push_back(option.is_switch ? (is_on ? "on" : "off") : *value);
      }
      for (size_t i = 0; i < arguments.size(); ++i) {
        if (!contains(option.spellings, arguments[i])) continue;
        const std::string next = i + 1 < arguments.size() ? arguments[i + 1] : "";
        values.push_back(option.is_switch ? (arguments[i] == "--no-" + name ? "off" : "on") : next);
      }
    }
  }

  const std::vector<std::string>& all(const std::string& name) const { return m_values.at(name); }

  std::string last(const std::string& name, const std::string& usual) const {
    return all(name).empty() ? usual : all(name).back();
  }

  int number(const std::string& name, const std::string& usual) const {
    const std::string text = last(name, usual);
    int value = 0;
    const char* end = text.data() + text.size();
    const auto [rest, error] = std::from_chars(text.data(), end, value);
    if (error != std::errc() || rest != end)
      throw Undrivable(fmt::format("its --{} must be a number, not '{}'", name, text));
    return value;
  }

 private:
  std::map<std::string, std::vector<std::string>> m_values;
};

// To llama.cpp, a count that is not positive means every core.
int thread_count(int count) {
  if (count > kMostThreads)
    throw Undrivable(fmt::format("its count of threads must be at most {}, not {}", kMostThreads, count));
  return count > 0 ? count : std::min(usable_cores(), kMostThreads);
}

std::optional<int> gpu_layer_count(const GivenOptions& given) {
  const std::string text = given.last("gpu-layers", "auto");
  if (text == "auto" || text == "-1") return std::nullopt;
  const int count = text == "all" ? kEveryLayer : given.number("gpu-layers", "");
  return count < 0 ? kEveryLayer : count;
}

void refuse_what_is_not_followed(const std::vector<std::string>& arguments, const GivenOptions& given) {
  for (const char* name : kUnreadVariables) {
    if (variable(name))
      throw Undrivable(fmt::format("{} is set; give its option in the command instead", name));
  }
  for (const std::string& name : arguments) {
    if (matches_any({"--lora", "--lora-scaled", "--override-kv", "--numa", "--rpc"}, name))
      throw Undrivable("the layer check does not yet take " + name);
  }
  for (const std::string& one : split(join(given.all("override-tensor"), ","), ',')) {
    if (!matches_any({"*=CPU", "*=CUDA?", "*=ROCm?", "*=Vulkan?"}, one))
      throw Undrivable("the layer check does not yet take -ot " + one);
  }
}

// llama.cpp takes one GPU once, through the first back end that lists it, and an integrated GPU only when
// there is no other.
std::vector<int> gpus_by_default(const std::vector<GgmlGpu>& gpus) {
  const bool has_a_card = !std::ranges::all_of(gpus, &GgmlGpu::integrated);
  std::vector<int> used;
  for (int i = 0; i < std::ssize(gpus); ++i) {
    const auto is_the_same = [&](int other) {
      return !gpus[i].pci.empty() && gpus[other].pci == gpus[i].pci;
    };
    if (!(has_a_card && gpus[i].integrated) && std::ranges::none_of(used, is_the_same)) used.push_back(i);
  }
  return used;
}

}  // namespace

Settings read_settings(const std::vector<std::string>& arguments) {
  const GivenOptions given(arguments);
  refuse_what_is_not_followed(arguments, given);
  Settings settings{.threads = thread_count(given.number("threads", "0")),
                    .batch_threads = thread_count(given.number("threads-batch", given.last("threads", "0"))),
                    .offloads = given.last("op-offload", "on") == "on",
                    .gpu_layers = gpu_layer_count(given),
                    .all_experts_on_cpu = contains(given.all("cpu-moe"), "on"),
                    .some_experts_on_cpu = given.number("n-cpu-moe", "0") > 0,
                    .overrides_tensors = !given.all("override-tensor").empty()};
  if (const std::string names = given.last("device", ""); !names.empty())
    settings.devices = names == "none" ? std::vector<std::string>{} : split(names, ',');
  const std::string split_mode = given.last("split-mode", "layer");
  if (split_mode == "none") settings.only_gpu = given.number("main-gpu", "0");
  if (split_mode != "none" && split_mode != "layer")
    settings.beyond_us_on_a_gpu = "--split-mode " + split_mode;
  if (contains(given.all("no-host"), "on")) settings.beyond_us_on_a_gpu = "--no-host";
  if (given.number("moe-cache-mib", "0") > 0) settings.beyond_us_on_a_gpu = "--moe-cache-mib";
  return settings;
}

std::vector<int> gpus_in_use(const Settings& settings, const std::vector<GgmlGpu>& gpus) {
  std::vector<int> used = settings.devices ? std::vector<int>{} : gpus_by_default(gpus);
  for (const std::string& name : settings.devices.value_or(std::vector<std::string>{})) {
    const auto found =
        std::ranges::find(gpus, lower(name), [](const GgmlGpu& gpu) { return lower(gpu.name); });
    if (found == gpus.end())
      throw Undrivable("its --device names " + name + ", which its ggml does not list");
    add_once(used, static_cast<int>(found - gpus.begin()));
  }
  if (!settings.only_gpu || used.empty()) return used;
  if (*settings.only_gpu >= std::ssize(used)) {
    throw Undrivable(
        fmt::format("its --main-gpu is {}, and it has {}", *settings.only_gpu, count_of(used.size(), "GPU")));
  }
  return *settings.only_gpu < 0 ? std::vector<int>{} : std::vector{used[*settings.only_gpu]};
}

// Where the engine decides, it leaves on the CPU whatever does not fit when it starts: llama.cpp first the
// experts and then whole layers, and ollama whole layers.
std::vector<OnCpu> placements(const Settings& settings, int last_moe_layer) {
  const bool may_be_anywhere = !settings.gpu_layers || settings.overrides_tensors;
  const int gpu_layers = settings.gpu_layers.value_or(kEveryLayer);
  std::vector<OnCpu> all;
  if (gpu_layers > 0 || may_be_anywhere) {
    if (!settings.all_experts_on_cpu || settings.overrides_tensors) all.push_back(OnCpu::nothing);
    if (settings.all_experts_on_cpu || settings.some_experts_on_cpu || may_be_anywhere)
      all.push_back(OnCpu::experts);
  }
  if (may_be_anywhere || gpu_layers <= last_moe_layer + kMostLaterLayers) all.push_back(OnCpu::block);
  return all;
}

std::vector<std::string> deciding_variables() {
  std::vector<std::string> names = split(
      "GGML_BACKEND_PATH GGML_OP_OFFLOAD_MIN_BATCH GGML_CPU_DISABLE_FUSION GGML_CPU_TILED_MM "
      "GGML_CPU_TILED_MM_FORCE GGML_KLEIDIAI_SME OMP_THREAD_LIMIT OMP_DYNAMIC ONEAPI_DEVICE_SELECTOR "
      "GGML_CUDA_CUBLAS_COMPUTE_TYPE GGML_CUDA_FORCE_CUBLAS_COMPUTE_16F GGML_CUDA_FORCE_CUBLAS_COMPUTE_32F "
      "GGML_CUDA_DEVICES GGML_CUDA_ENABLE_UNIFIED_MEMORY GGML_CUDA_GRAPH_CHUNK_SIZE GGML_CUDA_GRAPH_OPT "
      "GGML_CUDA_MMQ_PREC GGML_CUDA_NO_PINNED GGML_CUDA_PDL GGML_CUDA_POOL_DEBUG HSA_OVERRIDE_GFX_VERSION "
      "ROCBLAS_USE_HIPBLASLT "
      "GGML_DISABLE_VULKAN GGML_VK_VISIBLE_DEVICES GGML_VK_ALLOW_GRAPHICS_QUEUE "
      "GGML_VK_ASYNC_USE_TRANSFER_QUEUE GGML_VK_DISABLE_ASYNC GGML_VK_DISABLE_BFLOAT16 "
      "GGML_VK_DISABLE_COOPMAT GGML_VK_DISABLE_COOPMAT2 GGML_VK_DISABLE_COOPMAT2_DECODE_VECTOR "
      "GGML_VK_DISABLE_COOPMAT_MAINTENANCE1 GGML_VK_DISABLE_DESCRIPTOR_REUSE GGML_VK_DISABLE_DOT2 "
      "GGML_VK_DISABLE_F16 GGML_VK_DISABLE_HOST_VISIBLE_VIDMEM GGML_VK_DISABLE_INTEGER_DOT_PRODUCT "
      "GGML_VK_DISABLE_MMVQ GGML_VK_DISABLE_MULTI_ADD GGML_VK_DISABLE_NARROW_MUL_MAT "
      "GGML_VK_DISABLE_OCP_FP4 GGML_VK_DISABLE_STREAM_K GGML_VK_FORCE_MMVQ GGML_VK_FORCE_STREAM_K "
      "GGML_VK_MAX_NODES_PER_SUBMIT GGML_VK_PREFER_HOST_MEMORY GGML_VK_SERIALIZE_SUBMISSIONS "
      "VK_DRIVER_FILES VK_ADD_DRIVER_FILES VK_ICD_FILENAMES VK_LOADER_DRIVERS_SELECT "
      "VK_LOADER_DRIVERS_DISABLE MESA_VK_DEVICE_SELECT AMD_VULKAN_ICD RADV_PERFTEST RADV_DEBUG "
      "OLLAMA_LLM_LIBRARY OLLAMA_VULKAN JETSON_JETPACK",
      ' ');
  names.insert(names.end(), kUnreadVariables.begin(), kUnreadVariables.end());
  for (const auto& [name, option] : llama_options()) {
    if (option.variable != nullptr) names.emplace_back(option.variable);
  }
  return names;
}

}  // namespace fmoe::ggml
