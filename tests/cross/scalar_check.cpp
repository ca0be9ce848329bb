// The scalar CPU experts against the reference, in a program small enough to build for another processor.

#include <iostream>

#include "formats/weights.hpp"
#include "kernels/cpu/cpu_experts.hpp"
#include "kernels/formats.hpp"
#include "reference/experts.hpp"
#include "suites/ops/experts_data.hpp"

namespace fmoe {
namespace {

std::optional<std::string> check(Format format, ExpertsData data) {
  using namespace reference;
  using enum Quantizer;
  const ExpertsShape shape{
      .tokens = 5, .top_k = 2, .experts = 3, .hidden = 256, .intermediate = 128, .format = format};
  const Tensors gate_up = draw_gate_up(shape, data, 1);
  const Tensors down = draw_down(shape, data, 2);
  std::array<std::span<const Buffer>, 2> matrices = {gate_up, down};
  const Tensors in = {draw_tokens(shape, data, shape.tokens, 3), draw_route_weights(shape, data, 4),
                      draw_routes(shape, Routing::invalid, 5)};
  std::vector<uint16_t> y(in[0].as<uint16_t>().size());
  const ExpertsBuffers buffers{in[0].as<uint16_t>().data(),
                               take_matrix(shape.gate_up(), matrices[0]),
                               take_matrix(shape.down(), matrices[1]),
                               in[1].as<float>().data(),
                               in[2].as<int32_t>().data(),
                               y.data()};
  CpuExperts(shape, Isa::scalar, 2).run(shape.tokens, buffers);
  const auto quantizer =
      format == Format::q4_0 ? int8_32 : (format == Format::ds_fp4 ? fp8_power_of_two : none);
  return judge_experts(
      shape, allowed_outputs(shape, buffers, {reference::Point::kept, reference::Point::rounded, quantizer}),
      y);
}

}  // namespace
}  // namespace fmoe

int main() try {
  using namespace fmoe;
  bool right = true;
  for (const Format format : own_formats()) {
    for (const ExpertsData data : {ExpertsData::dense, ExpertsData::exact}) {
      const auto problem = check(format, data);
      std::cout << name_of(format) << ", " << name_of(data) << " data: " << problem.value_or("right") << '\n';
      right = right && !problem;
    }
  }
  return right ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
