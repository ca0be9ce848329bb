// Preloaded into a real ggml that has a Vulkan device. $GGML_FAULT lists what goes wrong, and $GGML_FAMILY
// passes the Vulkan back end off as another.

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <span>
#include <stdexcept>
#include <string_view>

namespace {

bool is_among_the_faults(std::string_view fault) {
  const char* chosen = std::getenv("GGML_FAULT");
  return chosen != nullptr && std::string_view(chosen).find(fault) != std::string_view::npos;
}

template <typename Function>
Function* next_of(Function* /*ours*/, const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

// Only a fused run of additions uses this shader. Its SPIR-V is changed to subtract.
void spoil_the_fused_sum() {
  constexpr uint32_t kAdd = 5U << 16 | 129U;
  constexpr uint32_t kSubtract = 5U << 16 | 131U;
  auto* code = static_cast<char*>(dlsym(RTLD_DEFAULT, "multi_add_f32_data"));
  const uint64_t bytes = *static_cast<uint64_t*>(dlsym(RTLD_DEFAULT, "multi_add_f32_len"));
  const size_t into_page = reinterpret_cast<uintptr_t>(code) % getpagesize();
  if (mprotect(code - into_page, into_page + bytes, PROT_READ | PROT_WRITE) != 0) std::abort();
  for (uint32_t& word : std::span(reinterpret_cast<uint32_t*>(code), bytes / sizeof(uint32_t))) {
    if (word == kAdd) word = kSubtract;
  }
}

int& runs_of_this_graph() {
  static int runs = 0;
  return runs;
}

}  // namespace

extern "C" {

const char* ggml_backend_reg_name(void* registration) {
  const char* name = next_of(ggml_backend_reg_name, __func__)(registration);
  const char* family = std::getenv("GGML_FAMILY");
  return family != nullptr && std::string_view(name) == "Vulkan" ? family : name;
}

void ggml_backend_sched_reset(void* scheduler) {
  runs_of_this_graph() = 0;
  next_of(ggml_backend_sched_reset, __func__)(scheduler);
}

// CUDA's back end replays a graph from its third run. Here such a replay computes nothing.
int ggml_backend_sched_graph_compute(void* scheduler, void* graph) {
  if (is_among_the_faults("fused-sum")) spoil_the_fused_sum();
  if (is_among_the_faults("lost-device")) throw std::runtime_error("vk::Queue::submit: ErrorDeviceLost");
  const bool is_replay = ++runs_of_this_graph() > 2 && std::getenv("GGML_CUDA_DISABLE_GRAPHS") == nullptr;
  if (is_replay && is_among_the_faults("stale-replay")) return 0;
  return next_of(ggml_backend_sched_graph_compute, __func__)(scheduler, graph);
}
}
