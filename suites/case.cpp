#include "suites/case.hpp"

#include "core/text.hpp"

namespace fmoe {

FMOE_DEFINE_JSON(TensorSpec, name, dtype, shape, pinned)
FMOE_DEFINE_JSON(Signature, fixed, inputs, outputs, fixed_key)

size_t TensorSpec::element_bytes() const {
  if (dtype == DType::uint8) return 1;
  return dtype == DType::int32 || dtype == DType::float32 ? 4 : 2;
}

size_t TensorSpec::bytes() const {
  size_t total = element_bytes();
  for (const int64_t extent : shape) total *= extent;
  return total;
}

size_t Signature::bytes() const {
  size_t total = 0;
  for (const auto* group : {&fixed, &inputs, &outputs}) {
    for (const TensorSpec& tensor : *group) total += tensor.bytes();
  }
  return total;
}

std::string Case::id(const std::string& impl, Mode mode) const {
  return join({op, impl, name_of(mode), parameters}, "/");
}

}  // namespace fmoe
