#include "harness/ggml/weights.hpp"

#include "core/text.hpp"
#include "formats/codes.hpp"
#include "harness/ggml/devices.hpp"
#include "suites/layer/safetensors.hpp"

namespace fmoe::ggml {
namespace {

// llama.cpp asks about the product with a batch of this size.
constexpr int64_t kTokensAskedAbout = 512;

bool suits(const Api& api, Device* cpu, BufferType* kind, const GgmlWeight& weight, int top_k) {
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
  return api.dev_supports_op(cpu, product);
}

// Null if none of them takes the weight.
BufferType* extra_kind_for(const Api& api, Device* cpu, const GgmlWeight& weight, int top_k) {
  BufferType** (*extra_kinds)(Device*) = extension_of(api, cpu, "ggml_backend_dev_get_extra_bufts");
  BufferType** kind = extra_kinds != nullptr ? extra_kinds(cpu) : nullptr;
  for (; kind != nullptr && *kind != nullptr; ++kind) {
    if (suits(api, cpu, *kind, weight, top_k)) return *kind;
  }
  return nullptr;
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

Weights::Weights(const Api& api, Device* cpu, const GgmlBlock& block, const fs::path& checkpoint,
                 bool repacks) {
  for (const auto& [name, weight] : block.weights) {
    const bool is_matrix = name.ends_with(".weight");
    BufferType* extra = repacks && is_matrix ? extra_kind_for(api, cpu, weight, block.router.top_k) : nullptr;
    if (extra != nullptr) m_repacked[api.buft_name(extra)].push_back(name.substr(0, name.find('.')));
    OwnedContext context = new_context(api);
    Tensor* tensor = api.set_name(new_tensor(api, context.get(), weight.type, weight.shape), name.c_str());
    OwnedAllocation allocation(
        api.alloc_tensors(context.get(), extra != nullptr ? extra : api.dev_buffer_type(cpu)),
        api.buffer_free);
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

std::string Weights::repacked() const {
  std::vector<std::string> parts;
  parts.reserve(m_repacked.size());
  for (const auto& [kind, names] : m_repacked) parts.push_back(kind + " for " + join(names, ", "));
  return join(parts, "; ");
}

}  // namespace fmoe::ggml
