#include "harness/ggml/weights.hpp"

#include "core/text.hpp"
#include "formats/codes.hpp"
#include "harness/ggml/devices.hpp"
#include "suites/layer/safetensors.hpp"

namespace fmoe::ggml {
namespace {

// llama.cpp asks about the product with a batch of this size.
constexpr int64_t kTokensAskedAbout = 512;

bool suits(const Api& api, Device* device, BufferType* kind, const GgmlWeight& weight, int top_k) {
  const OwnedContext owned = new_context(api);
  Context* context = owned.get();
  Tensor* matrix = new_tensor(api, context, weight.type, weight.shape);
  const int64_t inputs = weight.shape.front();
  const Tensor* product =
      weight.shape.size() == 3
          ? api.mul_mat_id(context, matrix,
                           new_tensor(api, context, kF32, {inputs, top_k, kTokensAskedAbout}),
                           new_tensor(api, context, kI32, {top_k, kTokensAskedAbout}))
          : api.mul_mat(context, matrix, new_tensor(api, context, kF32, {inputs, kTokensAskedAbout}));
  const OwnedAllocation empty(api.buft_alloc_buffer(kind, 0), api.buffer_free);
  matrix->buffer = empty.get();
  return api.dev_supports_op(device, product);
}

Device* device_meant_for(const Placement& placement, const std::string& name) {
  const bool stays = placement.gpu == nullptr || placement.on_cpu == OnCpu::block ||
                     (placement.on_cpu == OnCpu::experts && glob_match("*_exps.*", name));
  return stays ? placement.cpu : placement.gpu;
}

// A matrix that a GPU has no kernel for stays on the CPU.
BufferType* kind_for_matrix(const Api& api, const Placement& placement, Device* meant,
                            const GgmlWeight& weight, int top_k) {
  Device* cpu = placement.cpu;
  if (meant != cpu && suits(api, meant, api.dev_buffer_type(meant), weight, top_k))
    return api.dev_buffer_type(meant);
  BufferType** (*extra_kinds)(Device*) = extension_of(api, cpu, "ggml_backend_dev_get_extra_bufts");
  BufferType** kind = placement.repacks && extra_kinds != nullptr ? extra_kinds(cpu) : nullptr;
  for (; kind != nullptr && *kind != nullptr; ++kind) {
    if (suits(api, cpu, *kind, weight, top_k)) return *kind;
  }
  return api.dev_buffer_type(cpu);
}

// The checkpoint has gates and biases in bf16, with values that the model's own type holds exactly.
Buffer in_type(const StoredTensor& stored, int type) {
  if (stored.dtype != DType::bfloat16 || type == kBf16) return stored.content;
  const NumberCode code = type == kF16 ? NumberCode::fp16 : NumberCode::fp32;
  const auto count = std::ssize(stored.content.as<uint16_t>());
  Buffer converted(count * code_bits(code) / 8);
  for (int64_t i = 0; i < count; ++i) {
    const double value = read_number(NumberCode::bf16, stored.content.as<uint8_t>().data(), i);
    write_number(code, converted.as<uint8_t>().data(), i, static_cast<float>(value));
  }
  return converted;
}

}  // namespace

Tensor* new_tensor(const Api& api, Context* context, int type, const std::vector<int64_t>& shape) {
  return api.new_tensor(context, type, static_cast<int>(shape.size()), shape.data());
}

Weights::Weights(const Api& api, const Placement& placement, const GgmlBlock& block,
                 const fs::path& checkpoint) {
  for (const auto& [name, weight] : block.weights) {
    Device* meant = device_meant_for(placement, name);
    BufferType* plain = api.dev_buffer_type(meant);
    BufferType* kind = name.ends_with(".weight")
                           ? kind_for_matrix(api, placement, meant, weight, block.router.top_k)
                           : plain;
    if (kind != plain) m_displaced[api.buft_name(kind)].push_back(name.substr(0, name.find('.')));
    OwnedContext context = new_context(api);
    Tensor* tensor = api.set_name(new_tensor(api, context.get(), weight.type, weight.shape), name.c_str());
    OwnedAllocation allocation(api.alloc_tensors(context.get(), kind), api.buffer_free);
    if (!allocation) throw std::bad_alloc();
    api.buffer_set_usage(allocation.get(), kWeightsUsage);
    const Buffer content = in_type(read_safetensor(checkpoint, weight.array), weight.type);
    if (content.size() != api.nbytes(tensor))
      throw Undrivable("its ggml gives " + name + " another size than GGUF's type has");
    api.tensor_set(tensor, content.data(), 0, content.size());
    m_tensors.emplace(name, Held{std::move(context), std::move(allocation), tensor});
  }
}

Tensor* Weights::find(const std::string& name) const {
  const auto found = m_tensors.find(name);
  return found == m_tensors.end() ? nullptr : found->second.tensor;
}

std::string Weights::displaced() const {
  std::vector<std::string> parts;
  parts.reserve(m_displaced.size());
  for (const auto& [kind, names] : m_displaced) parts.push_back(kind + " for " + join(names, ", "));
  return join(parts, "; ");
}

}  // namespace fmoe::ggml
