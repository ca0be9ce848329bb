#pragma once

#include <cstddef>

namespace fmoe::cpu {

// A reusable stack that one thread of a block runs on. It uses Boost.Context's raw switch because a block
// with a divergent barrier is abandoned, not unwound: code on a fiber must own no resources.
class Fiber {
 public:
  using Body = void (*)(const void* argument);

  Fiber();
  Fiber(const Fiber&) = delete;
  Fiber& operator=(const Fiber&) = delete;
  ~Fiber();

  // The next resume() starts body(argument), whatever was running before.
  void start(Body body, const void* argument);
  void resume();
  // Called on the fiber: returns to resume()'s caller.
  void suspend();
  bool finished() const { return m_finished; }

 private:
  friend struct FiberEntry;

  void* m_mapping;
  std::byte* m_stack;
  size_t m_stack_bytes;
  void* m_context = nullptr;  // Of whichever side is not running.
  Body m_body = nullptr;
  const void* m_argument = nullptr;
  bool m_finished = true;
  const void* m_caller_stack = nullptr;  // For AddressSanitizer.
  size_t m_caller_stack_bytes = 0;
#ifdef __SANITIZE_THREAD__
  void* m_tsan_fiber = nullptr;
  void* m_tsan_caller = nullptr;
#endif
};

}  // namespace fmoe::cpu
