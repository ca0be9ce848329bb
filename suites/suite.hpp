#pragma once

#include "suites/benchmark.hpp"
#include "suites/binding.hpp"

namespace fmoe {

struct OwnPath {
  Implementation implementation;
  // Throws Refusal to skip the case.
  std::function<std::unique_ptr<Binding>(const BindContext&)> bind;
  std::function<reference::Rounding(const Json& shape)> rounding;  // Null where any is right.
};

// Everything about one operation.
struct Suite {
  std::string op;
  std::string description;
  std::function<std::vector<Case>(const std::vector<Model>&)> cases;
  // Builds any case from the last part of its id, read with `Parameters`. Throws UsageError.
  std::function<Case(const std::string& parameters)> parse;
  std::vector<OwnPath> paths;   // Best first.
  bool has_device_code = true;  // Otherwise the cpu back end runs it natively, at one wave size.
  // The fewest tokens first. Null where nothing is timed.
  std::function<std::vector<Benchmark>(const std::optional<Model>&)> benchmarks;

  // Null where the operation has no plug-in interface.
  const char* plugin_symbol = nullptr;
  bool (*plugin_takes)(const Json& shape) = nullptr;
  int (*call_plugin)(void* function, const Json& shape, const Addresses&, void* stream) = nullptr;
};

template <typename Shape, typename Buffers>
class KernelBinding final : public GraphBinding {
 public:
  KernelBinding(const BindContext& context, const KernelPath<Shape, Buffers>& path, const Buffers& buffers)
      : GraphBinding(context.launcher.stream()),
        m_launcher(context.launcher),
        m_path(path),
        m_shape(context.shape.get<Shape>()),
        m_buffers(buffers) {
    if (path.why_unsupported != nullptr)
      refuse_if(path.why_unsupported(m_launcher.device().info(), m_shape), Status::skip);
    m_workspace = context.scratch(path.workspace_bytes(m_shape));
  }

 private:
  void launch() override { m_path.launch(m_launcher, m_shape, m_buffers, m_workspace); }

  Launcher& m_launcher;
  const KernelPath<Shape, Buffers>& m_path;
  Shape m_shape;
  Buffers m_buffers;
  std::byte* m_workspace = nullptr;
};

template <typename Shape, typename Buffers>
OwnPath own_path(const std::string& op, const KernelPath<Shape, Buffers>& path,
                 Buffers (*buffers)(const Addresses&),
                 reference::Rounding (*rounding)(const Json&) = nullptr) {
  Implementation implementation{.op = op, .name = path.name, .description = path.description};
  if (path.uses != nullptr) implementation.uses = {path.uses};
  const auto bind = [&path, buffers](const BindContext& context) {
    return std::make_unique<KernelBinding<Shape, Buffers>>(context, path, buffers(context.addresses));
  };
  return {implementation, bind, rounding};
}

Suite handshake_suite();
Suite align_suite();
Suite router_suite();
Suite experts_suite(Format format);
Suite cpu_experts_suite(Format format);
Suite hybrid_suite();
Suite lora_suite();

// Larger handshake and hybrid cases, which `soak` builds again and again.
std::vector<Case> handshake_soak_cases();
std::vector<Case> hybrid_soak_cases();

}  // namespace fmoe
