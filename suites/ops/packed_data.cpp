#include "suites/ops/packed_data.hpp"

#include <numeric>

#include "kernels/formats.hpp"

namespace fmoe {
namespace {

std::string tensor_suffix(ArrayRole role) {
  if (role == ArrayRole::codes) return "";
  return role == ArrayRole::bias || role == ArrayRole::row_scale ? "_terms" : "_" + name_of(role);
}

// Workers are sent 8-bit floats as bytes, since older versions of torch have no type for them.
DType sent_as(DType dtype) {
  return dtype == DType::float8_e4m3fn || dtype == DType::float8_e8m0fnu ? DType::uint8 : dtype;
}

}  // namespace

std::vector<TensorSpec> matrix_specs(const std::string& name, const MatrixShape& shape, int experts,
                                     bool pinned) {
  std::vector<TensorSpec> specs;
  for (const FormatArray& array : shape.format->arrays) {
    std::vector<int64_t> extents = array.shape(shape.rows, shape.depth);
    extents.insert(extents.begin(), experts);
    specs.push_back({name + tensor_suffix(array.role), sent_as(array.dtype), extents, pinned});
  }
  return specs;
}

int case_unit(Format format) {
  if (find_own_format(format) != nullptr) return size_multiple(format);
  const WeightBlock block = format->options.block();
  return std::lcm(std::lcm(32, size_multiple(format)), std::max(block.depth, 1));
}

Activation usual_activation(Format format) {
  const std::optional<Format> layout = kernel_layout(format);
  return layout ? own_format(*layout).activation : Activation::silu;
}

bool takes_weight_on_input(Format format) {
  const OwnFormat* own = find_own_format(format);
  return own != nullptr ? own->takes_weight_on_input : !format->has(ArrayRole::bias);
}

bool takes_interleaving(Format format, bool interleaved) {
  const OwnFormat* own = find_own_format(format);
  return own == nullptr || own->takes_interleaving(interleaved);
}

bool takes_fnuz(Format format) {
  const OwnFormat* own = find_own_format(format);
  return own != nullptr && own->takes_fnuz;
}

bool takes_spread(Format format) {
  const FormatArray* scales = format->find(ArrayRole::scales);
  return scales != nullptr && scales->powers_of_two;
}

}  // namespace fmoe
