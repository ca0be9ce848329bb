#include "spec/ggml_types.hpp"

#include <fmt/format.h>

#include "core/text.hpp"

namespace fmoe {
namespace {

constexpr GgmlType kGgmlTypes[] = {{"F32", 0, 1, 4},
                                   {"F16", 1, 1, 2, "fp16"},
                                   {"Q4_0", 2, 32, 18, "q4_0"},
                                   {"Q4_1", 3, 32, 20, "q4_1"},
                                   {"Q5_0", 6, 32, 22, "q5_0"},
                                   {"Q5_1", 7, 32, 24, "q5_1"},
                                   {"Q8_0", 8, 32, 34, "q8_0"},
                                   {"Q2_K", 10, 256, 84, "q2_k"},
                                   {"Q3_K", 11, 256, 110, "q3_k"},
                                   {"Q4_K", 12, 256, 144, "q4_k"},
                                   {"Q5_K", 13, 256, 176, "q5_k"},
                                   {"Q6_K", 14, 256, 210, "q6_k"},
                                   {"IQ2_XXS", 16, 256, 66},
                                   {"IQ2_XS", 17, 256, 74},
                                   {"IQ3_XXS", 18, 256, 98},
                                   {"IQ1_S", 19, 256, 50},
                                   {"IQ4_NL", 20, 32, 18, "iq4_nl"},
                                   {"IQ3_S", 21, 256, 110},
                                   {"IQ2_S", 22, 256, 82},
                                   {"IQ4_XS", 23, 256, 136, "iq4_xs"},
                                   {"I8", 24, 1, 1},
                                   {"I16", 25, 1, 2},
                                   {"I32", 26, 1, 4},
                                   {"I64", 27, 1, 8},
                                   {"F64", 28, 1, 8},
                                   {"IQ1_M", 29, 256, 56},
                                   {"BF16", 30, 1, 2, "bf16"},
                                   {"TQ1_0", 34, 256, 54},
                                   {"TQ2_0", 35, 256, 66},
                                   {"MXFP4", 39, 32, 17, "mxfp4_gguf"},
                                   {"NVFP4", 40, 64, 36},
                                   {"Q1_0", 41, 128, 18}};

enum class GgufRole { unknown, projection, gate, bias };

GgufRole gguf_role_of(const MoeLayer& layer, const std::string& tensor) {
  for (const Projections* names : {&layer.projections, &layer.shared.projections}) {
    for (const std::string& weight : {names->gate, names->up, names->down}) {
      if (tensor == weight) return GgufRole::projection;
      if (names->biased && tensor == array_name(weight, "bias")) return GgufRole::bias;
    }
  }
  if (tensor == layer.tensors.gate || tensor == layer.shared.gate) return GgufRole::gate;
  const bool is_bias = tensor == layer.tensors.gate_bias || tensor == layer.tensors.selection_bias;
  return is_bias ? GgufRole::bias : GgufRole::unknown;
}

// A gate must hold the logits that steer the tokens exactly.
bool can_draw_as(GgufRole role, const std::string& type_name) {
  const GgmlType* type = find_ggml_type(type_name);
  if (role == GgufRole::projection) return type != nullptr && !type->format.empty();
  return type_name == "F32" || (role == GgufRole::gate && (type_name == "F16" || type_name == "BF16"));
}

}  // namespace

const GgmlType* find_ggml_type(uint32_t number) {
  const GgmlType* found = std::ranges::find(kGgmlTypes, static_cast<int>(number), &GgmlType::number);
  return found == std::end(kGgmlTypes) ? nullptr : found;
}

const GgmlType* find_ggml_type(std::string_view name) {
  const GgmlType* found = std::ranges::find(kGgmlTypes, name, &GgmlType::name);
  return found == std::end(kGgmlTypes) ? nullptr : found;
}

const GgmlType& ggml_type_of(const MoeLayer& layer, const std::string& tensor) {
  const GgmlType* type = find_ggml_type(layer.ggml_types.at(tensor));
  if (type == nullptr) throw std::out_of_range("the type of " + tensor + " is unknown");
  return *type;
}

std::vector<NotChecked> unchecked_gguf_parts(const MoeLayer& layer) {
  if (is_of_unknown_architecture(layer))
    return {{layer.storage.label, "docs/gguf.md lists those whose block is known", Omission::models}};
  std::vector<NotChecked> parts;
  for (const auto& [tensor, type] : layer.ggml_types) {
    const std::string name = one_line(tensor.substr(kGgufBlockPrefix.size()));
    const GgufRole role = gguf_role_of(layer, tensor);
    if (role == GgufRole::unknown) {
      add_once(parts, {"the tensor " + name, "its part in the block is not known", Omission::models});
    } else if (!can_draw_as(role, type)) {
      add_once(parts, {fmt::format("{} in {}", type, name), "this release draws no such tensor in that type",
                       Omission::models});
    }
  }
  return parts;
}

std::vector<NotChecked> unchecked_gguf_parts(const Model& model) {
  std::vector<NotChecked> parts = unchecked_gguf_parts(model.layer);
  for (const MoeLayer& layer : model.other_layers) {
    for (const NotChecked& part : unchecked_gguf_parts(layer)) add_once(parts, part);
  }
  return parts;
}

}  // namespace fmoe
