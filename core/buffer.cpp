#include "core/buffer.hpp"

#include <sys/mman.h>

#include <cstdlib>

namespace fmoe {

Buffer::Buffer(size_t bytes) : m_size(bytes) {
  constexpr size_t kHugePage = size_t{2} << 20;
  const bool is_large = bytes >= 2 * kHugePage;
  void* memory = nullptr;
  if (posix_memalign(&memory, is_large ? kHugePage : alignof(std::max_align_t), std::max<size_t>(bytes, 1)) !=
      0)
    throw std::bad_alloc();
  // Faulting a model's weights in by small pages takes longer than filling them.
  if (is_large) madvise(memory, bytes, MADV_HUGEPAGE);
  m_data.reset(static_cast<std::byte*>(memory), [](std::byte* pointer) { std::free(pointer); });
}

}  // namespace fmoe
