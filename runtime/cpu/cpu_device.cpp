#include "runtime/cpu/cpu_device.hpp"

#include <algorithm>
#include <atomic>
#include <cstdlib>

#include "core/hash.hpp"
#include "runtime/cpu/cpu_stream.hpp"
#include "runtime/hip/architecture.hpp"
#include "runtime/signals.hpp"

namespace fmoe::cpu {
namespace {

class CpuModule final : public Module {
 public:
  CpuModule(const Program& program, int wave, bool is_wide, int planted_fault) : m_is_wide(is_wide) {
    for (const HostKernel& code : wave == 64 ? program.wave64 : program.wave32) {
      m_kernels.push_back({&code, planted_fault});
    }
    std::string text = program.name;
    for (const EmbeddedFile& source : program.sources) text += source.text;
    m_origin = {.compiler = "host compiler " __VERSION__, .hash = digest(text)};
  }

  Kernel kernel(const std::string& name) override {
    for (const LoadedKernel& loaded : m_kernels) {
      if (loaded.code->name == name) return &loaded;
    }
    throw DeviceError("no kernel named " + name);
  }

  const CodeOrigin& origin() const override { return m_origin; }
  bool has_wide_tiles() const override { return m_is_wide; }

 private:
  bool m_is_wide;
  std::vector<LoadedKernel> m_kernels;
  CodeOrigin m_origin;
};

std::shared_ptr<std::byte> aligned_memory(size_t bytes) {
  void* memory = nullptr;
  if (posix_memalign(&memory, 256, std::max<size_t>(bytes, 1)) != 0) throw OutOfMemory("out of host memory");
  return {static_cast<std::byte*>(memory), [](std::byte* pointer) { std::free(pointer); }};
}

class CpuDevice final : public Device {
 public:
  explicit CpuDevice(const hip::Architecture& like)
      : m_info{.name = "emulated GPU", .uuid = "cpu", .arch = "fibers", .wave = like.wave},
        m_rdna_generation(like.rdna_generation) {}

  const DeviceInfo& info() const override { return m_info; }

  std::shared_ptr<std::byte> allocate(size_t bytes) override {
    const std::shared_ptr<std::byte> memory = aligned_memory(bytes);
    m_used += bytes;
    return {memory.get(), [this, memory, bytes](std::byte*) { m_used -= bytes; }};
  }

  std::shared_ptr<std::byte> allocate_pinned(size_t bytes) override { return aligned_memory(bytes); }
  std::vector<Signal> allocate_signals(size_t count) override { return pinned_signals(*this, count); }
  size_t used_memory() override { return m_used; }
  std::optional<std::string> why_unsupported(Capability) override { return std::nullopt; }
  std::unique_ptr<Stream> create_stream() override {
    return cpu::create_stream(m_info.wave, m_rdna_generation);
  }

  std::unique_ptr<Module> load(const Program& program, int planted_fault) override {
    const bool is_nvidia = m_info.wave == 32 && m_rdna_generation == 0;
    return std::make_unique<CpuModule>(program, m_info.wave, is_nvidia, planted_fault);
  }

  // Foreign code has no way to queue work here.
  void finish_foreign_work() override {}

 private:
  DeviceInfo m_info;
  int m_rdna_generation;
  std::atomic<size_t> m_used = 0;
};

class CpuAttachment final : public Attachment {
 public:
  Device& device() override { return m_device; }
  Stream& stream() override { return *m_stream; }

  void run(void*, const std::function<void()>& body) override {
    try {
      body();
    } catch (...) {
      // What was queued uses the caller's buffers.
      m_stream->synchronize();
      throw;
    }
    m_stream->synchronize();
  }

  std::unique_ptr<Module> load(const Program& program, const std::string& hash,
                               const std::filesystem::path&) override {
    std::unique_ptr<Module> module = m_device.load(program, 0);
    return module->origin().hash == hash ? std::move(module) : nullptr;
  }

 private:
  CpuDevice m_device{hip::architecture("")};
  std::unique_ptr<Stream> m_stream = m_device.create_stream();
};

}  // namespace

std::unique_ptr<Attachment> attach_device() { return std::make_unique<CpuAttachment>(); }

std::unique_ptr<Device> open_device(const std::string& like) {
  return std::make_unique<CpuDevice>(hip::architecture(like));
}

}  // namespace fmoe::cpu
