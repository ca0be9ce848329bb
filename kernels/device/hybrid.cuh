#include "prelude.cuh"

// The split of a hybrid layer's routes, the copy of missing experts from pinned memory, and the merge.

namespace fmoe::device {

// The least recently used slot that this step does not need, or -1. Every lane of the wave gets the answer.
FMOE_DEVICE int free_slot(const CacheArguments& a, int step) {
  // Ages, since the step wraps around.
  u32 oldest = 0;
  int choice = -1;
  for (int slot = lane_index(); slot < a.slots; slot += kWave) {
    const u32 age = static_cast<u32>(step) - static_cast<u32>(a.last_used[slot]);
    if (age <= oldest) continue;
    oldest = age;
    choice = slot;
  }
  const u32 overall = wave_max(oldest);
  return static_cast<int>(wave_max(oldest == overall ? choice + 1 : 0)) - 1;
}

FMOE_DEVICE int cached_slot(const CacheArguments& a, int route) {
  const int expert = a.ids[route];
  return expert >= 0 && expert < a.experts ? a.slot_of_expert[expert] : -1;
}

// One wave. Cached experts run on the device; so do the first missing ones, which evict the least recently
// used.
FMOE_KERNEL(hybrid_plan, kWave, CacheArguments, a) {
  const int step = static_cast<int>(static_cast<u32>(a.last_used[a.slots]) + 1);
  for (int slot = lane_index(); slot < a.slots; slot += kWave) {
    for (int route = 0; route < a.routes && a.expert_of_slot[slot] >= 0; ++route) {
      if (a.ids[route] == a.expert_of_slot[slot]) a.last_used[slot] = step;
    }
  }
  sync_wave();
  int fetches = 0;
  for (int route = 0; route < a.routes && fetches < a.most_fetches; ++route) {
    const int expert = a.ids[route];
    if (expert < 0 || expert >= a.experts || a.slot_of_expert[expert] >= 0) continue;
    const int slot = free_slot(a, step);
    if (slot < 0) break;
    ++fetches;
    if (lane_index() == 0) {
      const int evicted = a.expert_of_slot[slot];
      if (evicted >= 0 && !(a.tuned && planted(KernelFault::stale_slot_map))) a.slot_of_expert[evicted] = -1;
      a.expert_of_slot[slot] = expert;
      a.slot_of_expert[expert] = slot;
      a.last_used[slot] = step;
      a.fetches[fetches] = slot;
    }
    sync_wave();
  }
  for (int route = lane_index(); route < a.routes; route += kWave) {
    const int slot = cached_slot(a, route);
    a.device_ids[route] = slot;
    a.cpu_ids[route] =
        slot < 0 || (a.tuned && planted(KernelFault::route_on_both_sides) && route == 0) ? a.ids[route] : -1;
  }
  if (lane_index() != 0) return;
  a.fetches[0] = fetches;
  a.last_used[a.slots] = step;
}

template <typename Word>
FMOE_DEVICE void copy_words(u8* destination, const u8* source, i64 bytes) {
  const i64 words = bytes / static_cast<i64>(sizeof(Word));
  for (i64 i = global_index(); i < words; i += i64{block_count()} * thread_count()) {
    reinterpret_cast<Word*>(destination)[i] = reinterpret_cast<const Word*>(source)[i];
  }
}

FMOE_KERNEL(hybrid_fetch, 256, FetchArguments, a) {
  for (int fetch = 1; fetch <= a.fetches[0]; ++fetch) {
    const int slot = a.fetches[fetch];
    for (int index = 0; index < a.banks; ++index) {
      const Bank bank = a.table != nullptr ? a.table[index] : a.bank;
      u8* destination = bank.cache + slot * bank.expert_bytes;
      const u8* source = bank.source + a.expert_of_slot[slot] * bank.expert_bytes;
      const i64 bytes = bank.expert_bytes -
                        (planted(KernelFault::fetch_stops_short) && a.table != nullptr && fetch > 1 ? 16 : 0);
      if (bank.expert_bytes % 16 == 0) {
        copy_words<Pack>(destination, source, bytes);
      } else {
        copy_words<u8>(destination, source, bytes);
      }
    }
  }
}

FMOE_KERNEL(hybrid_merge, 256, MergeArguments, a) {
  const i64 i = global_index();
  if (i < a.count) a.y[i] = narrow(widen(a.y[i]) + widen(a.cpu_part[i]));
}

}  // namespace fmoe::device
