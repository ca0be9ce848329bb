#pragma once

#include <map>

#include "kernels/launcher.hpp"
#include "suites/case.hpp"

namespace fmoe {

// Device addresses by tensor name. A tensor that the case does not have is null.
class Addresses {
 public:
  void set(const std::string& name, void* address) { m_addresses[name] = address; }

  template <typename T>
  T* get(const std::string& name) const {
    const auto found = m_addresses.find(name);
    return found == m_addresses.end() ? nullptr : static_cast<T*>(found->second);
  }

 private:
  std::map<std::string, void*> m_addresses;
};

// One of our kernel paths, bound to a shape.
struct BoundPath {
  std::optional<std::string> unsupported;
  size_t workspace_bytes = 0;
  std::function<void(Launcher&, const Addresses&, std::byte* workspace)> launch;
};

struct OwnPath {
  Implementation implementation;
  std::function<BoundPath(const DeviceInfo&, const Json& shape)> bind;
};

// Everything about one operation.
struct Suite {
  std::string op;
  std::string description;
  std::vector<Case> (*cases)();
  std::vector<OwnPath> paths;  // Best first.

  // Null where the operation has no plug-in interface.
  const char* plugin_symbol = nullptr;
  bool (*plugin_takes)(const Json& shape) = nullptr;
  int (*call_plugin)(void* function, const Json& shape, const Addresses&, void* stream) = nullptr;
};

template <typename Shape, typename Buffers>
OwnPath own_path(const std::string& op, const KernelPath<Shape, Buffers>& path,
                 Buffers (*buffers)(const Addresses&)) {
  Implementation implementation{.op = op, .name = path.name, .description = path.description};
  if (path.uses != nullptr) implementation.uses = {path.uses};
  return {
      implementation, [&path, buffers](const DeviceInfo& device, const Json& json) {
        const auto shape = json.get<Shape>();
        return BoundPath{
            path.why_unsupported != nullptr ? path.why_unsupported(device, shape) : std::nullopt,
            path.workspace_bytes(shape),
            [&path, buffers, shape](Launcher& launcher, const Addresses& addresses, std::byte* workspace) {
              path.launch(launcher, shape, buffers(addresses), workspace);
            }};
      }};
}

Suite align_suite();
Suite router_suite();
Suite experts_bf16_suite();

}  // namespace fmoe
