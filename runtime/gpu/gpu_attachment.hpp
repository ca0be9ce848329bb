#pragma once

#include "runtime/attachment.hpp"
#include "runtime/gpu/gpu_device.hpp"
#include "runtime/gpu/gpu_stream.hpp"

namespace fmoe::gpu {

// `Scope` makes the device current from its construction to its end.
template <typename Scope>
class GpuAttachment final : public Attachment {
 public:
  GpuAttachment(const Api& api, std::unique_ptr<GpuDevice> device, typename Scope::Target target)
      : m_device(std::move(device)), m_target(target), m_stream(borrow_stream(api, m_native_stream)) {}

  Device& device() override { return *m_device; }
  Stream& stream() override { return *m_stream; }

  void run(void* native_stream, const std::function<void()>& body) override {
    const Scope scope(m_target);
    m_native_stream = native_stream;
    body();
  }

  std::unique_ptr<Module> load(const Program& program, const std::string& hash,
                               const std::filesystem::path& code_directory) override {
    return m_device->load_by_hash(program, hash, code_directory);
  }

 private:
  std::unique_ptr<GpuDevice> m_device;
  typename Scope::Target m_target;
  Handle m_native_stream = nullptr;
  std::unique_ptr<Stream> m_stream;
};

}  // namespace fmoe::gpu
