#pragma once

#include <mutex>

#include "kernels/launcher.hpp"
#include "library/boundary.hpp"
#include "library/record.hpp"
#include "runtime/attachment.hpp"

// The kernels that passed on one device, loaded into the caller's context.
struct fmoe_device {
 public:
  fmoe_device(const fmoe_record& record, int ordinal);
  ~fmoe_device();

  const std::vector<fmoe::Choice>& choices() const { return m_choices; }
  const fmoe::DeviceInfo& info() const { return m_attachment->device().info(); }

  // The selected one, then unless that is forced the others that passed. Throws when there is none.
  const std::vector<std::string>& safe_implementations(const std::string& op) const;

  void launch(void* stream, const std::function<void(fmoe::Launcher&)>& body);

 private:
  void select(const fmoe::DeviceRecord& known, const fmoe::Overrides& overrides);
  void load_code(const fmoe::Json& origins, const std::filesystem::path& directory);

  std::string m_backend;
  std::unique_ptr<fmoe::Attachment> m_attachment;
  std::vector<fmoe::Choice> m_choices;
  std::map<std::string, std::vector<std::string>> m_safe;  // By operation.
  std::mutex m_mutex;
  std::unique_ptr<fmoe::Launcher> m_launcher;
};

namespace fmoe::library {

// One call: the first safe path that takes the shape.
template <typename Shape, typename Buffers>
class Call {
 public:
  using Path = KernelPath<Shape, Buffers>;

  Call(fmoe_device* device, const std::string& op, std::initializer_list<const Path*> paths,
       const Shape& shape)
      : m_device(device), m_shape(shape) {
    if (device == nullptr) throw Failure(FMOE_NOT_SELECTED, "no device is attached, so nothing is selected");
    std::string reasons;
    for (const std::string& name : device->safe_implementations(op)) {
      for (const Path* path : paths) {
        if (path->name != name) continue;
        const auto problem =
            path->why_unsupported == nullptr ? std::nullopt : path->why_unsupported(device->info(), shape);
        m_path = path;
        if (!problem) return;
        reasons += "; " + name + ": " + *problem;
      }
    }
    throw Failure(FMOE_UNSUPPORTED, "no selected implementation of " + op + " takes this shape" + reasons);
  }

  // With room to align it.
  size_t workspace_bytes() const {
    const size_t bytes = m_path->workspace_bytes(m_shape);
    return bytes == 0 ? 0 : bytes + kAlignment - 1;
  }

  void launch(const Buffers& buffers, void* workspace, size_t bytes, void* stream) const {
    const size_t needed = workspace_bytes();
    require_array("the workspace", workspace, static_cast<int64_t>(needed), 1);
    if (bytes < needed) {
      throw Failure(FMOE_INVALID_ARGUMENT, "the workspace has " + std::to_string(bytes) +
                                               " bytes, and needs " + std::to_string(needed));
    }
    const size_t skipped = needed == 0 ? 0 : -reinterpret_cast<uintptr_t>(workspace) % kAlignment;
    m_device->launch(stream, [&](Launcher& launcher) {
      m_path->launch(launcher, m_shape, buffers, static_cast<std::byte*>(workspace) + skipped);
    });
  }

 private:
  static constexpr size_t kAlignment = 256;

  fmoe_device* m_device;
  Shape m_shape;
  const Path* m_path = nullptr;
};

// A `Request` is made from the caller's structure and checks it. It gives the Call and the buffers.

template <typename Request, typename Args>
fmoe_status workspace_of(fmoe_device* device, const Args* args, size_t* bytes) {
  return guarded([&] { output(bytes) = Request(args).on(device).workspace_bytes(); });
}

template <typename Request, typename Args>
fmoe_status launch_of(fmoe_device* device, const Args* args, void* workspace, size_t bytes, void* stream) {
  return guarded([&] {
    const Request request(args);
    request.on(device).launch(request.buffers(), workspace, bytes, stream);
  });
}

}  // namespace fmoe::library
