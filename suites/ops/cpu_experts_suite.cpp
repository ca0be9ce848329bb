#include "suites/ops/layer_benchmarks.hpp"
#include "suites/ops/layer_parameters.hpp"
#include "suites/ops/packed_data.hpp"

namespace fmoe {
namespace {

class CpuExpertsBinding final : public GraphBinding {
 public:
  CpuExpertsBinding(const BindContext& context, Isa isa, const RowPath& path)
      : GraphBinding(context.launcher.stream()),
        m_extension(path.extension),
        m_buffers(layer_buffers(context.addresses)),
        m_executor(context.launcher, executor_config(context, isa)) {}

  void capture() override {
    require_capture(m_executor);
    GraphBinding::capture();
  }
  void verify() override { refuse_if(m_executor.failure(), Status::fail); }
  std::string finish() override { return m_extension.empty() ? "" : "with " + m_extension; }

 private:
  void launch() override {
    m_executor.submit(0, {m_executor.config().shape.tokens, m_buffers.x, m_buffers.weights, m_buffers.ids});
    m_executor.collect(m_buffers.y);
  }

  std::string m_extension;
  ExpertsBuffers m_buffers;
  Executor m_executor;
};

std::vector<Case> cpu_cases(Format format, const std::vector<Model>& models) {
  using enum Routing;
  using enum Activation;
  const std::string op = "cpu_experts_" + name_of(format);
  std::vector<Case> all;
  const auto add = [&](Level level, LayerSpec spec) {
    spec.pinned = true;
    all.push_back(layer_case(op, in_format(spec, format), level, Reach::everywhere));
  };
  const int unit = size_multiple(format);
  // An odd number of units leaves every vector loop its tail.
  const int odd = unit == 1 ? 67 : 3 * unit;
  const int least = std::max(unit, 16);
  add(Level::quick, {.E = 4, .T = 3, .k = 2, .H = 256, .I = 128});
  add(Level::quick, {.E = 3, .T = 4, .k = 3, .H = odd, .I = least, .ids = invalid});
  add(Level::standard, {.E = 12, .T = 11, .k = 10, .H = least, .I = odd, .ids = skewed});
  add(Level::standard, {.E = 3, .T = 33, .k = 4, .H = least, .I = least, .ids = repeated});
  add(Level::standard, {.E = 2, .T = 1, .k = 1, .H = unit, .I = unit});
  add(Level::standard, {.E = 2, .T = 0, .k = 1, .H = least, .I = least});
  add(Level::standard, {.E = 2, .T = 2, .k = 2, .H = 2048 + unit, .I = least});
  add(Level::standard, {.E = 2, .T = 2, .k = 2, .H = least, .I = 2048 + unit});
  add(Level::standard, {.E = 3, .T = 2, .k = 2, .H = 128, .I = 128, .calls = kEnduranceCalls});
  if (takes_spread(format)) {
    add(Level::standard, {.E = 5, .T = 8, .k = 1, .H = 128, .I = 128, .spread = 70});
  } else {
    for (const Activation act : {gelu, gelu_tanh, swigluoai, silu_clamp, silu_then_clamp}) {
      add(Level::standard, {.E = 2, .T = 6, .k = 1, .H = 128, .I = 128, .act = act});
    }
    add(Level::standard, {.E = 2, .T = 4, .k = 2, .H = 128, .I = 128, .weight_on_input = true});
  }
  for (const RowValues values : {RowValues::signed_weights, RowValues::nonfinite})
    add(Level::standard, {.E = 24, .T = 5, .k = 22, .H = least, .I = least, .values = values});
  if (takes_fnuz(format)) add(Level::quick, {.E = 2, .T = 3, .k = 1, .H = 256, .I = 128, .fnuz = true});
  for (const Model& model : models) {
    if (model.format_name() == name_of(format)) add_model_cases(op, model, true, all);
  }
  add(Level::deep, past_32_bits(format));
  return all;
}

OwnPath cpu_path(Format format, Isa isa, const char* description) {
  const auto bind = [=](const BindContext& context) {
    const std::optional<RowPath> path = row_path(isa, format);
    if (!path) throw Refusal(Status::skip, "this processor has no " + name_of(isa));
    return std::make_unique<CpuExpertsBinding>(context, isa, *path);
  };
  return {{.op = "cpu_experts_" + name_of(format), .name = name_of(isa), .description = description},
          bind,
          own_rounding};
}

}  // namespace

Suite cpu_experts_suite(Format format) {
  return {.op = "cpu_experts_" + name_of(format),
          .description = "The expert layer on the CPU, with " + name_of(format) +
                         " weights in host memory, driven from the stream through the selected handshake.",
          .cases = [format](const std::vector<Model>& models) { return cpu_cases(format, models); },
          .parse = std::bind_front(parse_layer_case, "cpu_experts_" + name_of(format), format, true),
          .paths = {cpu_path(format, Isa::avx512,
                             "512-bit vectors, with BF16 and VNNI where the processor has them"),
                    cpu_path(format, Isa::avx2, "256-bit vectors"),
                    cpu_path(format, Isa::scalar, "plain C++, for any processor")},
          .has_device_code = false,
          .benchmarks = std::bind_front(cpu_experts_benchmarks, format)};
}

}  // namespace fmoe
