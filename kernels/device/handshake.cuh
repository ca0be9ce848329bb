#include "prelude.cuh"

// The device's side of the handshakes, and a pause with which checks hold the device back.

namespace fmoe::device {
namespace {

template <typename Word>
FMOE_DEVICE void move_words(const Transfer& transfer) {
  for (u64 i = thread_index(); i < transfer.bytes / sizeof(Word); i += thread_count())
    static_cast<Word*>(transfer.destination)[i] = static_cast<const Word*>(transfer.source)[i];
}

FMOE_DEVICE void move_all(const SignalArguments& a) {
  FMOE_UNROLL
  for (const Transfer& one : a.transfers) {
    const u64 bits = reinterpret_cast<u64>(one.destination) | reinterpret_cast<u64>(one.source) | one.bytes;
    bits % sizeof(Pack) == 0 ? move_words<Pack>(one) : move_words<u16>(one);
  }
}

FMOE_DEVICE void wait_for_cpu(const SignalArguments& a) {
  const u64 start = nanoseconds();
  while (load_signal(a.done) == 0) {
    if (nanoseconds() - start < a.duration_ns) continue;
    for (int i = 0; i < a.result_count; ++i) a.result[i] = 0xFFFF;
    store_signal(a.timed_out, 1);
    return;
  }
}

}  // namespace

FMOE_KERNEL(handshake_transfer, kTransferThreads, SignalArguments, a) { move_all(a); }

FMOE_KERNEL(handshake_ring, kTransferThreads, SignalArguments, a) {
  if (thread_index() == 0) store_signal(a.done, 0);
  move_all(a);
  sync_block();
  if (thread_index() == 0) store_signal(a.ready, 1);
}

FMOE_KERNEL(handshake_wait, kTransferThreads, SignalArguments, a) {
  if (thread_index() == 0) wait_for_cpu(a);
  sync_block();
  move_all(a);
}

FMOE_KERNEL(handshake_pause, kWave, SignalArguments, a) {
  if (thread_index() == 0) pause(a.duration_ns);
}

}  // namespace fmoe::device
