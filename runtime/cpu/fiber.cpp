#include "runtime/cpu/fiber.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <new>

#include <boost/context/detail/fcontext.hpp>

#if defined(__SANITIZE_ADDRESS__)
#define FMOE_ASAN 1
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define FMOE_ASAN 1
#endif
#endif

#ifdef FMOE_ASAN
#include <sanitizer/asan_interface.h>
#define FMOE_IF_ASAN(call) call
#else
#define FMOE_IF_ASAN(call)
#endif

#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#define FMOE_IF_TSAN(call) call
#else
#define FMOE_IF_TSAN(call)
#endif

namespace fmoe::cpu {
namespace {

namespace context = boost::context::detail;

constexpr size_t kMappingBytes = size_t{192} << 10;

// Stacks that all begin on a page boundary would compete for the same few cache sets.
size_t next_stagger() {
  static std::atomic<size_t> count = 0;
  return count++ % 61 * 320;
}

}  // namespace

struct FiberEntry {
  // It never returns, so ThreadSanitizer must not count it as entered.
  __attribute__((no_sanitize("thread"))) static void run(context::transfer_t caller) {
    Fiber& fiber = *static_cast<Fiber*>(caller.data);
    fiber.m_context = caller.fctx;
    FMOE_IF_ASAN(
        __sanitizer_finish_switch_fiber(nullptr, &fiber.m_caller_stack, &fiber.m_caller_stack_bytes));
    fiber.m_body(fiber.m_argument);
    fiber.m_finished = true;
    FMOE_IF_ASAN(__sanitizer_start_switch_fiber(nullptr, fiber.m_caller_stack, fiber.m_caller_stack_bytes));
    FMOE_IF_TSAN(__tsan_switch_to_fiber(fiber.m_tsan_caller, 0));
    context::jump_fcontext(fiber.m_context, nullptr);
  }
};

Fiber::Fiber()
    : m_mapping(mmap(nullptr, kMappingBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK,
                     -1, 0)) {
  if (m_mapping == MAP_FAILED) throw std::bad_alloc();
  const auto guard = static_cast<size_t>(getpagesize());
  mprotect(m_mapping, guard, PROT_NONE);
  m_stack = static_cast<std::byte*>(m_mapping) + guard;
  m_stack_bytes = kMappingBytes - guard - next_stagger();
  FMOE_IF_TSAN(m_tsan_fiber = __tsan_create_fiber(0));
}

Fiber::~Fiber() {
  FMOE_IF_ASAN(__asan_unpoison_memory_region(m_stack, m_stack_bytes));
  FMOE_IF_TSAN(__tsan_destroy_fiber(m_tsan_fiber));
  munmap(m_mapping, kMappingBytes);
}

void Fiber::start(Body body, const void* argument) {
  FMOE_IF_ASAN(if (!m_finished) __asan_unpoison_memory_region(m_stack, m_stack_bytes));
  m_body = body;
  m_argument = argument;
  m_finished = false;
  m_context = context::make_fcontext(m_stack + m_stack_bytes, m_stack_bytes, FiberEntry::run);
}

void Fiber::resume() {
  [[maybe_unused]] void* fake_stack = nullptr;
  FMOE_IF_ASAN(__sanitizer_start_switch_fiber(&fake_stack, m_stack, m_stack_bytes));
  FMOE_IF_TSAN(m_tsan_caller = __tsan_get_current_fiber());
  FMOE_IF_TSAN(__tsan_switch_to_fiber(m_tsan_fiber, 0));
  m_context = context::jump_fcontext(m_context, this).fctx;
  FMOE_IF_ASAN(__sanitizer_finish_switch_fiber(fake_stack, nullptr, nullptr));
}

void Fiber::suspend() {
  [[maybe_unused]] void* fake_stack = nullptr;
  FMOE_IF_ASAN(__sanitizer_start_switch_fiber(&fake_stack, m_caller_stack, m_caller_stack_bytes));
  FMOE_IF_TSAN(__tsan_switch_to_fiber(m_tsan_caller, 0));
  m_context = context::jump_fcontext(m_context, nullptr).fctx;
  FMOE_IF_ASAN(__sanitizer_finish_switch_fiber(fake_stack, &m_caller_stack, &m_caller_stack_bytes));
}

}  // namespace fmoe::cpu
