#pragma once

#include <filesystem>

#include "runtime/backend.hpp"
#include "runtime/gpu/compiler.hpp"

namespace fmoe::gpu {

// What the cuda and hip devices share.
class GpuDevice : public Device {
 public:
  const DeviceInfo& info() const final { return m_info; }
  std::shared_ptr<std::byte> allocate(size_t bytes) final;
  std::shared_ptr<std::byte> allocate_pinned(size_t bytes) final;
  size_t used_memory() final;
  std::optional<std::string> why_unsupported(Capability capability) final;
  std::unique_ptr<Stream> create_stream() final;
  std::unique_ptr<Module> load(const Program& program, int planted_fault) final;
  void finish_foreign_work() final { m_api.device_synchronize(); }

  // See Attachment::load.
  std::unique_ptr<Module> load_by_hash(const Program& program, const std::string& hash,
                                       const std::filesystem::path& code_directory);

 protected:
  GpuDevice(const Api& api, DeviceInfo info, DeviceRequest request, unsigned pinned_flags)
      : m_api(api), m_info(std::move(info)), m_request(std::move(request)), m_pinned_flags(pinned_flags) {}

  const std::string& cache_directory() const { return m_request.cache_directory; }

  virtual std::optional<std::string> why_streams_cannot_wait() const = 0;
  virtual Code compile(const std::string& library, const Program& program, bool plantable) const = 0;
  virtual Code embedded(const Program& program, bool plantable) const = 0;

 private:
  const Api& m_api;
  DeviceInfo m_info;
  DeviceRequest m_request;
  unsigned m_pinned_flags;
};

}  // namespace fmoe::gpu
