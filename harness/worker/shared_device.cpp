#include "harness/worker/shared_device.hpp"

#include <algorithm>
#include <utility>

#include "core/environment.hpp"
#include "harness/worker/memory_pool.hpp"
#include "runtime/gpu/gpu_stream.hpp"
#include "runtime/signals.hpp"

namespace fmoe {
namespace {

// NaN in every float format, and a signal that no wait stops at.
constexpr uint32_t kDroppedMemory = 0xFFFFFFFF;

// Freeing a model's weights holds up every session, so a large memory keeps those of a standard check.
size_t most_idle_bytes(size_t memory_bytes) {
  return std::clamp(memory_bytes / 32, size_t{1} << 30, size_t{4} << 30);
}

}  // namespace

// The blocks that a session has dropped, which its queued work may still use. Any thread may drop one.
class DroppedBlocks : public std::enable_shared_from_this<DroppedBlocks> {
 public:
  // The block comes here when its last user lets go.
  std::shared_ptr<std::byte> lend(const MemoryPool::Block& block) {
    return {block.memory.get(), [block, self = shared_from_this()](std::byte*) {
              const std::lock_guard lock(self->m_mutex);
              self->m_blocks.push_back(block);
            }};
  }

  std::vector<MemoryPool::Block> take_all() {
    const std::lock_guard lock(m_mutex);
    return std::exchange(m_blocks, {});
  }

 private:
  std::mutex m_mutex;
  std::vector<MemoryPool::Block> m_blocks;
};

class SharedDevice::SharedModule {
 public:
  // What a session's launcher owns.
  class Reference final : public Module {
   public:
    explicit Reference(SharedModule& shared) : m_shared(shared) {}

    Kernel kernel(const std::string& name) override {
      const std::lock_guard lock(m_shared.m_mutex);
      Kernel& found = m_shared.m_kernels[name];
      if (found == nullptr) found = m_shared.m_module->kernel(name);
      return found;
    }
    const CodeOrigin& origin() const override { return m_shared.m_module->origin(); }
    bool has_wide_tiles() const override { return m_shared.m_module->has_wide_tiles(); }

   private:
    SharedModule& m_shared;
  };

  std::unique_ptr<Module> load_once(Device& device, const Program& program, int planted_fault) {
    const std::lock_guard lock(m_mutex);
    if (!m_module) m_module = device.load(program, planted_fault);
    return std::make_unique<Reference>(*this);
  }

 private:
  std::mutex m_mutex;
  std::unique_ptr<Module> m_module;
  std::map<std::string, Kernel> m_kernels;
};

class SharedDevice::SessionsView final : public View {
 public:
  explicit SessionsView(SharedDevice& shared) : m_shared(shared), m_device(*shared.m_device) {
    m_device.make_current();
  }
  SessionsView(const SessionsView&) = delete;
  SessionsView& operator=(const SessionsView&) = delete;
  ~SessionsView() override { recycle(); }

  std::shared_ptr<std::byte> allocate(size_t bytes) override {
    const MemoryPool::Block block = m_shared.m_on_device->take(bytes);
    // What another implementation left there could pass for this one's work.
    m_stream->fill(block.memory.get(), kDroppedMemory, block.bytes / 4);
    return m_dropped_on_device->lend(block);
  }

  std::shared_ptr<std::byte> allocate_pinned(size_t bytes) override {
    return m_dropped_pinned->lend(m_shared.m_pinned->take(bytes));
  }

  void recycle() override {
    // A larger block holds weights, not an executor's signals and answers.
    constexpr size_t kMostSpoilt = size_t{1} << 20;
    for (const MemoryPool::Block& block : m_dropped_on_device->take_all())
      m_shared.m_on_device->give_back(block);
    for (const MemoryPool::Block& block : m_dropped_pinned->take_all()) {
      // Freed memory would fault a graph that still used it. This gives that graph wrong answers.
      std::fill_n(reinterpret_cast<uint32_t*>(block.memory.get()), std::min(block.bytes, kMostSpoilt) / 4,
                  kDroppedMemory);
      m_shared.m_pinned->give_back(block);
    }
  }

  std::unique_ptr<Stream> create_stream() override {
    if (m_stream != nullptr) throw std::logic_error("a session of a shared device has one stream");
    std::unique_ptr<Stream> stream = m_device.create_stream();
    m_stream = stream.get();
    return stream;
  }

  std::unique_ptr<Module> load(const Program& program, int planted_fault) override {
    return m_shared.module_of(program, planted_fault).load_once(m_device, program, planted_fault);
  }

  void finish_foreign_work() override { throw std::logic_error("a plug-in needs a process of its own"); }
  std::vector<Signal> allocate_signals(size_t count) override { return pinned_signals(*this, count); }
  const DeviceInfo& info() const override { return m_device.info(); }
  size_t used_memory() override { return m_device.used_memory(); }
  std::optional<std::string> why_unsupported(Capability capability) override {
    return m_device.why_unsupported(capability);
  }
  void make_current() const override { m_device.make_current(); }

 private:
  SharedDevice& m_shared;
  Device& m_device;
  Stream* m_stream = nullptr;
  std::shared_ptr<DroppedBlocks> m_dropped_on_device = std::make_shared<DroppedBlocks>();
  std::shared_ptr<DroppedBlocks> m_dropped_pinned = std::make_shared<DroppedBlocks>();
};

SharedDevice::SharedDevice() = default;
SharedDevice::~SharedDevice() = default;

std::unique_ptr<SharedDevice::View> SharedDevice::view(const DeviceRequest& request) {
  const std::lock_guard lock(m_mutex);
  if (!m_device) {
    // ROCm's signals are not pinned memory.
    if (request.backend == "hip") throw Unsupported("the sessions of a worker cannot share a HIP device");
    gpu::drive_streams_from_many_threads();
    m_device = open_device(request);
    m_on_device = std::make_unique<MemoryPool>(std::bind_front(&Device::allocate, m_device.get()),
                                               most_idle_bytes(m_device->info().memory_bytes));
    m_pinned = std::make_unique<MemoryPool>(std::bind_front(&Device::allocate_pinned, m_device.get()),
                                            most_idle_bytes(available_host_memory().value_or(0)));
  }
  return std::make_unique<SessionsView>(*this);
}

SharedDevice::SharedModule& SharedDevice::module_of(const Program& program, int planted_fault) {
  const std::lock_guard lock(m_mutex);
  std::unique_ptr<SharedModule>& module = m_modules[{program.name, planted_fault}];
  if (!module) module = std::make_unique<SharedModule>();
  return *module;
}

}  // namespace fmoe
