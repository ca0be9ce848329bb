#pragma once

#include "core/files.hpp"
#include "harness/ggml/api.hpp"
#include "spec/served.hpp"
#include "suites/layer/ggml_block.hpp"

namespace fmoe::ggml {

struct Placement {
  Device* cpu = nullptr;
  Device* gpu = nullptr;  // Null for none.
  OnCpu on_cpu = OnCpu::nothing;
  bool repacks = false;
};

// A block's tensors, each in the kind of buffer that llama.cpp would give it. The CPU's extra kinds repack a
// weight as it is written, and have kernels of their own.
class Weights {
 public:
  // Throws Undrivable, or std::bad_alloc.
  Weights(const Api& api, const Placement& placement, const GgmlBlock& block, const fs::path& checkpoint);

  // Null if the block has none of that name.
  Tensor* find(const std::string& name) const;
  // Such as "CPU_REPACK for ffn_gate_exps, ffn_up_exps". Empty if every matrix is in the plain buffer of the
  // device that it was meant for.
  std::string displaced() const;

 private:
  struct Held {
    OwnedContext context;
    OwnedAllocation allocation;
    Tensor* tensor;
  };

  std::map<std::string, Held> m_tensors;
  std::map<std::string, std::vector<std::string>> m_displaced;  // By the name of the kind of buffer.
};

Tensor* new_tensor(const Api& api, Context* context, int type, const std::vector<int64_t>& shape);

}  // namespace fmoe::ggml
