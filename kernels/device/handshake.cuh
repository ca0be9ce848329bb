#include "prelude.cuh"

// The device's side of the spin_kernel handshake, and a pause with which checks hold the device back.

namespace fmoe::device {

FMOE_KERNEL(handshake_ring, kWave, SignalArguments, a) {
  if (thread_index() != 0) return;
  store_signal(a.done, 0);
  store_signal(a.ready, 1);
}

FMOE_KERNEL(handshake_wait, kWave, SignalArguments, a) {
  if (thread_index() != 0) return;
  const u64 start = nanoseconds();
  while (load_signal(a.done) == 0) {
    if (nanoseconds() - start < a.duration_ns) continue;
    for (int i = 0; i < a.result_count; ++i) a.result[i] = 0xFFFF;
    store_signal(a.timed_out, 1);
    return;
  }
}

FMOE_KERNEL(handshake_pause, kWave, SignalArguments, a) {
  if (thread_index() == 0) pause(a.duration_ns);
}

}  // namespace fmoe::device
