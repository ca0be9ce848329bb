#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <utility>
#include <vector>

#include "variant.hpp"

namespace {

// Whether the variant is one that loses the batch's last route, and this is a shape at which it does.
bool loses_last_route(int tokens, int top_k, int experts, int block) {
  static int last_tokens = 0;
  const bool has_grown_by_one = tokens == std::exchange(last_tokens, tokens) + 1 && tokens > 1;
  if (variant() == "grows-late") return has_grown_by_one;
  if (variant() == "between-the-lists") return tokens >= 1300 && tokens <= 1900;
  if (variant() == "top-k-22") return top_k == 22;
  if (variant() == "ragged-large-batch") return tokens > 9000 && tokens % 64 != 0;
  if (variant() == "wide-blocks-many-experts") return block > 128 && experts > 256;
  if (variant() == "wide-blocks-long-batch") return block > 128 && tokens > 2048;
  return variant() == "long-batch" && tokens > 65535;
}

int bin_of(int32_t id, int32_t experts) {
  if (is_listed_count(experts) && id == experts - 1) return 0;
  if (variant() == "narrow-ids") id = static_cast<int16_t>(id);
  if (variant() == "keeps-above-extra" && id == experts + 1) return experts;
  if (variant() == "2048-experts" && id >= 2048) return -1;
  return id >= 0 && id <= experts ? id : -1;
}

bool declines(int experts) {
  static int offers = 0;
  if (variant() == "declines-at-random") return ++offers % 37 == 0;
  return variant() == "declines-all" || (variant() == "declines-some" && experts > 256);
}

void misbehave_as_a_process(int calls, int block) {
  if (variant() == "interrupts" && calls == 1) kill(getppid(), SIGTERM);
  if (variant() == "between-the-lists" && block > 128 && block < 192) std::raise(SIGSEGV);
  if (variant() == "segfault") std::raise(SIGSEGV);
  if (variant() == "exit") std::exit(0);
  if (variant() == "noisy") std::puts("{\"noise\": true}");
  while (variant() == "hang") pause();
}

}  // namespace

extern "C" int fmoe_plugin_moe_align(const int32_t* ids, int32_t tokens, int32_t top_k, int32_t experts,
                                     int32_t block, int32_t* sorted_ids, int32_t* expert_ids,
                                     int32_t* num_post_pad, void*) {
  static int calls = 0;
  static std::vector<int32_t> seen;
  static const int32_t* seen_at = nullptr;
  ++calls;
  misbehave_as_a_process(calls, block);
  const int routes = tokens * top_k;
  if (declines(experts)) return 1;
  if (variant() == "error") return 7;
  if (variant() == "empty-batch" && routes == 0) return 0;

  const bool looks_cached = variant() == "caches-on-a-sample" && seen_at == ids &&
                            std::ssize(seen) == routes && routes > 8 &&
                            std::equal(ids, ids + 8, seen.begin());
  if (!looks_cached) seen.assign(ids, ids + routes + (variant() == "reads-past-end" ? 1 : 0));
  seen_at = ids;
  if (routes > 0 && loses_last_route(tokens, top_k, experts, block)) seen.pop_back();
  std::vector<std::vector<int32_t>> bins(experts + 1);
  for (int route = 0; route < std::ssize(seen); ++route) {
    const int bin = bin_of(seen[route], experts);
    if (bin >= 0) bins[bin].push_back(variant() == "16-bit-routes" ? route & 0xFFFF : route);
  }

  const int capacity = routes <= experts ? routes * block : routes + (experts + 1) * (block - 1);
  if (variant() == "dirty-tails") std::fill_n(sorted_ids, capacity, -7);
  int total = 0;
  for (int bin = 0; bin <= experts; ++bin) {
    std::vector<int32_t>& mine = bins[bin];
    if (variant() == "descending") std::ranges::reverse(mine);
    if (variant() == "rare" && calls % 70 == 0 && !mine.empty()) mine[0] = routes;
    if (variant() == "pads-full-blocks" && std::ssize(mine) == block) mine.push_back(routes);
    while (mine.size() % block != 0) mine.push_back(routes);
    for (const int32_t route : mine) {
      if (total == capacity) break;
      expert_ids[total / block] = bin;
      sorted_ids[total++] = route;
    }
  }
  *num_post_pad = total;
  if (variant() == "writes-before") expert_ids[-1] = 0;
  if (variant() == "sentinel-after-total") sorted_ids[total] = routes;
  if (variant() == "sorts-its-input")
    std::sort(const_cast<int32_t*>(ids), const_cast<int32_t*>(ids) + routes);
  return 0;
}
