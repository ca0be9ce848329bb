#ifndef FMOE_PIPELINE_CPU_CUH
#define FMOE_PIPELINE_CPU_CUH

// The cpu back end's model of pipeline_hopper.cuh, which says what each of these does.

#include "shared_tiles.cuh"

#define FMOE_RESIDENT(threads, blocks) threads

namespace fmoe::device {
namespace {

template <int Left>
FMOE_DEVICE void give_up_registers() {}
template <int Total>
FMOE_DEVICE void take_registers() {}
FMOE_DEVICE int global_fetch_add(int* counter, int amount) { return (*counter += amount) - amount; }
FMOE_DEVICE void count_and_release(int* counter) { ++*counter; }
FMOE_DEVICE int acquired(const int* counter) { return *counter; }

FMOE_DEVICE u32 fresh_thread_index() { return thread_index(); }

FMOE_DEVICE const u8* row_of(const void* first, u32 row, u32 pitch) {
  return static_cast<const u8*>(first) + u64{row} * pitch;
}

FMOE_DEVICE u32 extend_bytes(u32 low, u32 high, int byte) {
  const auto extend = [&](u32 word) -> u32 {
    return static_cast<u16>(static_cast<signed char>(word >> 8 * byte));
  };
  return extend(low) | extend(high) << 16;
}

FMOE_DEVICE u32 extended_fp8_pair(u32 word, int i) {
  return extend_bytes(word, word >> 16, i) << 4 & 0x87F087F0;
}

FMOE_DEVICE u32 column_of(const Pack& pack, u32 byte) {
  u32 column = 0;
  for (int i = 0; i < 4; ++i) column |= (pack.words[i] >> 8 * byte & 0xFF) << 8 * i;
  return column;
}

FMOE_DEVICE u32 alternate_bytes(u32 first, u32 second) {
  return (first & 0xFF) | (second & 0xFF) << 8 | (first & 0xFF00) << 8 | (second & 0xFF00) << 16;
}

FMOE_DEVICE u32 masked_into(u32 word, u32 mask, u32 others) { return (word & mask) | others; }

FMOE_DEVICE u32 chosen_byte(u32 word, u32 index) { return word >> 8 * index & 0xFF; }

FMOE_DEVICE int dot_bytes(u32 unsigned_bytes, u32 signed_bytes, int sum) {
  for (int i = 0; i < 4; ++i)
    sum += static_cast<u8>(unsigned_bytes >> 8 * i) * static_cast<signed char>(signed_bytes >> 8 * i);
  return sum;
}

FMOE_DEVICE void round_to_fp8(float& low, float& high) {
  for (float* value : {&low, &high}) {
    const float size = std::min(std::abs(*value), 448.0F);
    const float step = float_from_bits(bits_of(std::max(size, 0x1p-6F)) & 0x7F800000) / 8;
    *value = std::copysign(std::nearbyint(size / step) * step, *value);
  }
}

FMOE_DEVICE Pack load_once(const void* source) { return load_streaming(source); }
FMOE_DEVICE u32 load_byte_of_line(const u8* source) { return *source; }

struct Barrier {
  u32 parity;
  u16 arrivals;
  u16 awaited;
};

FMOE_DEVICE void set_up(Barrier& barrier, int arrivals) {
  barrier = {0, static_cast<u16>(arrivals), static_cast<u16>(arrivals)};
}

FMOE_DEVICE void arrive(Barrier& barrier) {
  if (--barrier.awaited == 0) barrier = {barrier.parity ^ 1, barrier.arrivals, barrier.arrivals};
}

FMOE_DEVICE void arrive_with_copies(Barrier& barrier) {
  commit_copies();
  wait_for_copies<0>();
  arrive(barrier);
}

FMOE_DEVICE void wait_for_phase(Barrier& barrier, u32 parity, int line = __builtin_LINE()) {
  cpu::wait_while_equal(barrier.parity, parity, line);
}

template <int Bytes>
FMOE_DEVICE void copy_bytes(void* destination, const void* source, int present) {
  cpu::copy_async(destination, source, Bytes, present);
}

FMOE_DEVICE void copy_pack(void* destination, const void* source, bool present) {
  copy_bytes<16>(destination, source, present ? 16 : 0);
}

struct Routes {
  int count;
};

template <int Least, int Most, typename Work, typename... Arguments>
FMOE_DEVICE void with_routes(int count, Arguments&... arguments) {
  Work::run(Routes{count}, arguments...);
}

template <int Most>
FMOE_DEVICE Routes part_of(Routes routes) {
  return {routes.count <= Most ? routes.count : routes.count / 2};
}

struct SharedRows {
  const Pack* first;
  int depth;
};

FMOE_DEVICE SharedRows shared_rows(const void* first) { return {static_cast<const Pack*>(first), 0}; }
FMOE_DEVICE SharedRows moved(SharedRows rows, int down, int deeper) {
  return {rows.first + down * kStagePacks, rows.depth + deeper};
}

FMOE_DEVICE const Pack& pack_of(SharedRows rows, int row, int pack) {
  return rows.first[shared_pack(row, rows.depth / 8 + pack)];
}

FMOE_DEVICE Pack read_operand(SharedRows first, int down, int deeper) {
  Pack pack;
  for (int i = 0; i < 4; ++i)
    pack.words[i] = pack_of(moved(first, down, deeper), lane_index() / 4, i).words[lane_index() % 4];
  return pack;
}

struct PostedProduct {
  float* sums;
  Pack weights;
  SharedRows inputs;
  int routes;
};

// The lane layouts are written out from the PTX manual. This is the hottest loop of an emulated prefill.
FMOE_DEVICE void multiply_posted_routes(void* const* lanes) {
  const auto posted = [&](int lane) -> PostedProduct& { return *static_cast<PostedProduct*>(lanes[lane]); };
  float weights[kTile][kTile];  // By depth, then row.
  for (int lane = 0; lane < kWave; ++lane) {
    for (int i = 0; i < 8; ++i)
      weights[i / 4 * 8 + lane % 4 * 2 + i % 2][i / 2 % 2 * 8 + lane / 4] = element(posted(lane).weights, i);
  }
  const PostedProduct first = posted(0);
  for (int route = 0; route < first.routes; ++route) {
    const Pack inputs[2] = {pack_of(first.inputs, route, 0), pack_of(first.inputs, route, 1)};
    Quad column[kTile / 4] = {};
    for (int depth = 0; depth < kTile; ++depth) {
      const float input = element(inputs[depth / 8], depth % 8);
#pragma GCC unroll 4
      for (int i = 0; i < kTile / 4; ++i)
        column[i] += input * reinterpret_cast<const Quad*>(weights[depth])[i];
    }
    for (int row = 0; row < kTile; ++row) {
      posted(row % 8 * 4 + route % 8 / 2).sums[route / 8 * 4 + row / 8 * 2 + route % 2] +=
          column[row / 4][row % 4];
    }
  }
}

FMOE_DEVICE void start_product(float* sums, const Pack& weights, SharedRows inputs, Routes routes,
                               int line = __builtin_LINE()) {
  PostedProduct mine{sums, weights, inputs, routes.count};
  cpu::wave_collective(&mine, multiply_posted_routes, line);
}

FMOE_DEVICE void start_product(float* sums, SharedRows weights, SharedRows inputs, Routes routes,
                               int line = __builtin_LINE()) {
  Pack mine;
  for (int i = 0; i < 4; ++i) {
    const int row = wave_index() % 4 * kTile + i % 2 * 8 + lane_index() / 4;
    mine.words[i] = pack_of(weights, row, i / 2).words[lane_index() % 4];
  }
  start_product(sums, mine, inputs, routes, line);
}

FMOE_DEVICE void start_first_product(float* sums, const Pack& weights, SharedRows inputs, Routes routes,
                                     int line = __builtin_LINE()) {
  std::fill_n(sums, routes.count / 2, 0.0F);
  start_product(sums, weights, inputs, routes, line);
}

FMOE_DEVICE void start_over(float* sums, const Pack& weights, SharedRows inputs, Routes routes,
                            int line = __builtin_LINE()) {
  start_first_product(sums, weights, inputs, routes, line);
}

FMOE_DEVICE void hold(float&) {}
FMOE_DEVICE void hold(Pack&) {}
FMOE_DEVICE void open_batch() {}
FMOE_DEVICE void close_batch() {}

template <int LeftRunning>
FMOE_DEVICE void finish_batches() {}

}  // namespace
}  // namespace fmoe::device

#endif
