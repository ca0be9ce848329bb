#ifndef FMOE_SPARSE_DS_FP4_CUH
#define FMOE_SPARSE_DS_FP4_CUH

// DS-FP4 in a sparse batch. A wave streams one tile of rows through the matrix units, for up to four routes.
// Those leave columns to spare, so each of a chunk's four blocks of 32 gets columns of its own, which have
// zeros for the other three. A lane's results then belong to the block that it loaded, and it scales those
// few in place of every weight.

#include "fp8_inputs.cuh"
#include "packed_tiles.cuh"
#include "route_groups.cuh"
#include "sparse_arguments.cuh"

namespace fmoe::device {
namespace {

// The inputs' codes carry this, which makes up for most of tiny_fp4_pair()'s 2^-126. Their scales carry the
// rest.
constexpr float kCodeFactor = 0x1p118F;
constexpr float kScaleFactor = 0x1p8F;

FMOE_DEVICE SparseControl& sparse_control() { return *shared_memory<SparseControl>(); }
FMOE_DEVICE SparseChunk* sparse_chunks() { return reinterpret_cast<SparseChunk*>(&sparse_control() + 1); }
FMOE_DEVICE int* group_routes() { return sparse_control().routes[wave_index()]; }

// Every fourth route of an expert leads a group. Returns its size, or zero if this route leads none.
FMOE_DEVICE int find_group(const ExpertsArguments& a, int leader, int expert) {
  int ids[kMostSparseRoutes / kWave];
  FMOE_UNROLL
  for (int i = 0; i < kMostSparseRoutes / kWave; ++i)
    ids[i] = i * kWave + lane_index() < a.routes ? a.ids[i * kWave + lane_index()] : -1;
  int earlier = 0;
  int size = 0;
  FMOE_UNROLL
  for (int i = 0; i < kMostSparseRoutes / kWave; ++i) {
    if (i * kWave >= a.routes) break;
    const int route = i * kWave + lane_index();
    const bool follows = ids[i] == expert && route >= leader;
    const u64 followers = ballot(follows);
    const int place = size + count_bits(followers & ((1U << lane_index()) - 1));
    if (follows && place < kSparseGroup) group_routes()[place] = route;
    size += count_bits(followers);
    earlier += count_bits(ballot(ids[i] == expert && route < leader));
  }
  sync_wave();
  return earlier % kSparseGroup == 0 ? smaller(size, kSparseGroup) : 0;
}

// Where a route's eight inputs for one step of one block lie in their chunk.
FMOE_DEVICE int pack_in_chunk(int member, int step, int block) {
  return (member / 2 * kPackedSteps + step) * 8 + block * 2 + member % 2;
}

// A thread for each eight values.
template <Stage S>
FMOE_DEVICE void share_fp8_inputs(const ExpertsArguments& a, int size) {
  constexpr int kChunkPacks = kDecodeDepth / 8;
  const int packs = depth_of<S>(a) / 8;
  for (int i = thread_index(); i < static_cast<int>(sizeof(SparseControl::zeros) / 16); i += thread_count())
    reinterpret_cast<Pack*>(sparse_control().zeros)[i] = {};
  for (int member = 0; member < size; ++member) {
    const Pack* row = reinterpret_cast<const Pack*>(input_row<S>(a, group_routes()[member]));
    for (int first = wave_index() * kWave; first < packs; first += thread_count()) {
      const int index = first + lane_index();
      const Pack values = index < packs ? row[index] : Pack{};
      const float scale = fp8_scale<kChunkPacks>(largest_bits(values));
      if (index >= packs) continue;
      SparseChunk& chunk = sparse_chunks()[index / kChunkPacks];
      reinterpret_cast<Pack*>(chunk.codes)[pack_in_chunk(member, index % 4, index / 4 % 4)] =
          paired(fp8_codes(values, scale, kCodeFactor));
      if (index % kChunkPacks == 0) chunk.scales[member] = scale * kScaleFactor;
    }
  }
}

// A lane's two rows: a unit's gate and up, or two units of down.
struct RowStream {
  const u8* data[2];
  const u8* scales[2];
  int chunks_left;
  Pack codes[kChunksAtOnce][2];
  u32 exponents[kChunksAtOnce][2];
};

FMOE_DEVICE void load_chunks(RowStream& rows) {
  FMOE_UNROLL
  for (int i = 0; i < 2 * kChunksAtOnce; ++i) {
    const int row = i / kChunksAtOnce;
    const int chunk = i % kChunksAtOnce;
    if (chunk >= rows.chunks_left) continue;
    rows.codes[chunk][row] = load_once(rows.data[row] + chunk * kDecodeDepth / 2);
    rows.exponents[chunk][row] = load_byte_of_line(rows.scales[row] + chunk * kPackedSteps);
  }
  FMOE_UNROLL
  for (int row = 0; row < 2; ++row) {
    rows.data[row] += kChunksAtOnce * kDecodeDepth / 2;
    rows.scales[row] += kChunksAtOnce * kPackedSteps;
  }
}

// Gives lane i of each four the sums of member i.
template <int Members>
FMOE_DEVICE void multiply_rows(RowStream& rows, int first_chunk, float (&totals)[2]) {
  const int column = lane_index() / 4;
  const bool has_inputs = column / 2 == my_quarter();
  const SparseChunk* chunks = sparse_chunks() + first_chunk;
  const u8* inputs = has_inputs ? reinterpret_cast<const u8*>(chunks) + 16 * column
                                : reinterpret_cast<const u8*>(sparse_control().zeros);
  const int stride = has_inputs ? kChunksAtOnce * sizeof(SparseChunk) : 0;
  float sums[2][Members] = {};
  FMOE_KEEP_ROLLED
  for (; rows.chunks_left > 0; inputs += stride, chunks += kChunksAtOnce) {
    FMOE_UNROLL
    for (int chunk = 0; chunk < kChunksAtOnce; ++chunk) {
      if (chunk >= rows.chunks_left) break;
      Result products = {};
      FMOE_UNROLL
      for (int step = 0; step < kPackedSteps; ++step) {
        Operand weights;
        Operand routes = {};
        FMOE_UNROLL
        for (int i = 0; i < 8; ++i)
          weights.packs[i / 4].words[i % 4] = tiny_fp4_pair(rows.codes[chunk][i / 4].words[step], i % 4);
        FMOE_UNROLL
        for (int pack = 0; pack < Members / 2; ++pack)
          routes.packs[pack] = reinterpret_cast<const Pack*>(
              inputs + chunk * sizeof(SparseChunk))[pack_in_chunk(2 * pack, step, 0)];
        multiply_columns<4 * Members>(products, weights, routes);
      }
      FMOE_UNROLL
      for (int i = 0; i < 2 * Members; ++i) {
        const int row = i / 2 % 2;
        const int member = i / 4 * 2 + i % 2;
        sums[row][member] +=
            products.values[i] * chunks[chunk].scales[member] *
            from_e8m0(rows.exponents[chunk][row] - (planted(KernelFault::scale_bias) ? 1 : 0));
      }
    }
    rows.chunks_left -= kChunksAtOnce;
    load_chunks(rows);
  }
  FMOE_UNROLL
  for (int i = 0; i < 2 * Members; ++i) {
    float sum = sums[i % 2][i / 2];
    FMOE_UNROLL
    for (int step = 1; step < 4; step *= 2)
      sum += float_from_bits(shuffle(bits_of(sum), lane_index() ^ step));
    if (my_quarter() == i / 2) totals[i % 2] = sum;
  }
}

template <Stage S>
FMOE_DEVICE void sparse_ds_fp4(const SparseArguments& s) {
  const ExpertsArguments& a = s.layer;
  S == Stage::down ? let_next_kernel_start() : take_turn();
  const int leader = block_index() / a.tiles;
  const int expert = a.ids[leader];
  const int size = find_group(a, leader, expert);
  if (expert < 0 || size == 0) return leave_idle();
  const MatrixArguments m = matrix_of<S>(a, expert);
  // The shuffle tells the compiler that a wave takes one side of each branch.
  const int wave = static_cast<int>(shuffle(wave_index(), 0));
  const int unit = block_index() % a.tiles * s.units +
                   wave / s.depth_waves * (S == Stage::gate_up ? kTile / 2 : kTile) + lane_index() / 4;
  const int first_chunk = wave % s.depth_waves * s.wave_chunks;
  RowStream rows = {};
  rows.chunks_left = smaller(s.wave_chunks, m.depth / kDecodeDepth - first_chunk);
  FMOE_UNROLL
  for (int i = 0; i < 2; ++i) {
    const i64 block = i64{unit + i * (S == Stage::gate_up ? a.intermediate : kTile / 2)} * (m.depth / 32) +
                      first_chunk * kPackedSteps + my_quarter();
    rows.data[i] = m.data + 16 * block;
    rows.scales[i] = m.scales + block;
  }
  load_chunks(rows);
  if (S == Stage::down) wait_for_previous_kernel();
  share_fp8_inputs<S>(a, size);
  sync_block();

  float totals[2] = {};
  size <= 2 ? multiply_rows<2>(rows, first_chunk, totals) : multiply_rows<4>(rows, first_chunk, totals);
  auto* sums = sparse_control().sums + wave;
  if (s.depth_waves > 1) {
    sums[0][0][lane_index()] = totals[0];
    sums[0][1][lane_index()] = totals[1];
    sync_block();
  }
  if (first_chunk > 0 || my_quarter() >= size) return;
  for (int later = 1; later < s.depth_waves; ++later) {
    totals[0] += sums[later][0][lane_index()];
    totals[1] += sums[later][1][lane_index()];
  }
  const int route = group_routes()[my_quarter()];
  const float weight = stage_weight<S>(a, route);
  bf16* output = output_row<S>(a, route) + unit;
  if (S == Stage::gate_up) {
    *output = narrow(tuned_activation(a, totals[0] * weight, totals[1] * weight));
  } else {
    output[0] = narrow(totals[0] * weight);
    output[kTile / 2] = narrow(totals[1] * weight);
  }
}

}  // namespace
}  // namespace fmoe::device

#endif
