#include "lora_places.cuh"
#include "lora_tiles.cuh"

// The work is all in moving the wide matrices, so each pass reads one and writes the other in a single
// kernel: a block shrinks 64 rows of an expert to the rank, and expands them again from shared memory. It
// leaves them for the gradients as [block][rank][64], zero past the last row and up to a whole chunk of 32
// ranks.

namespace fmoe::device {
namespace {

constexpr int kRowTiles = kLoraBlockRows / kTile;
constexpr int kStripTiles = kLoraStrip / kTile;
constexpr int kChunkTiles = kTileDepth / kTile;
constexpr int kRowThreads = kLoraRowWaves * kWave;
constexpr int kGradientThreads = kLoraGradientWaves * kWave;

FMOE_DEVICE int rank_chunks(const LoraArguments& a) { return divide_up(a.rank, kTileDepth); }

// Waves split the rank first and the depth second, so those that read the same values run together.
template <bool Backward>
FMOE_DEVICE void shrink(const LoraArguments& a, const Window& values, int expert, LoraRowsShared& shared) {
  const int chunks = rank_chunks(a);
  const int slices = kLoraRowWaves / chunks;
  const int slice = wave_index() / chunks;
  const int first_unit = wave_index() % chunks * kTileDepth;
  const Window weights = weights_of(a, Backward, expert);
  Result sums[kRowTiles][kChunkTiles] = {};
  for (int at = slice * kTileDepth; slice < slices && at < values.columns; at += slices * kTileDepth) {
    Operand rows[kRowTiles];
    FMOE_UNROLL
    for (int m = 0; m < kRowTiles; ++m) rows[m] = load_operand<1>(window_at(values, m * kTile, at));
    Operand units[kChunkTiles];
    if (Backward) {
      load_transposed(window_at(weights, at, first_unit), units);
    } else {
      load_operands(window_at(weights, first_unit, at), units);
    }
    FMOE_UNROLL
    for (int m = 0; m < kRowTiles; ++m) {
      if (m * kTile >= values.rows) break;
      FMOE_UNROLL
      for (int n = 0; n < kChunkTiles; ++n) multiply_tiles(sums[m][n], rows[m], units[n]);
    }
  }
  const float scale = Backward ? a.output.scale : a.input.scale;
  FMOE_UNROLL
  for (int m = 0; m < kRowTiles; ++m) {
    FMOE_UNROLL
    for (int i = 0; i < kResultValues; ++i) {
      float* row = shared.sums[wave_index()][result_row(lane_index(), i)];
      FMOE_UNROLL
      for (int n = 0; n < kChunkTiles; ++n)
        row[result_column(lane_index(), i) * kChunkTiles + n] = sums[m][n].values[i];
    }
    sync_block();
    for (int i = thread_index(); i < chunks * kTile * kTileDepth; i += kRowThreads) {
      const int chunk = i / (kTile * kTileDepth);
      const int row = i / kTileDepth % kTile;
      float sum = 0;
      for (int wave = chunk; wave < slices * chunks; wave += chunks)
        sum += shared.sums[wave][row][i % kTileDepth];
      shared.thin[m * kTile + row][chunk * kTileDepth + i % kTileDepth] = narrow(sum * scale);
    }
    sync_block();
  }
}

FMOE_DEVICE void keep_for_gradients(const LoraArguments& a, const LoraRowsShared& shared, bf16* thin) {
  const int units = rank_chunks(a) * kTileDepth;
  for (int i = thread_index(); i < units * kLoraBlockRows / 8; i += kRowThreads) {
    const int unit = i % units;
    const int row = i / units * 8;
    Pack pack;
    FMOE_UNROLL
    for (int word = 0; word < 4; ++word)
      pack.words[word] = low_halves(shared.thin[row + 2 * word][unit], shared.thin[row + 2 * word + 1][unit]);
    *reinterpret_cast<Pack*>(thin + (i64{block_index()} * units + unit) * kLoraBlockRows + row) = pack;
  }
}

template <bool Backward>
FMOE_DEVICE void load_strip(const Window& weights, int column, int unit, Operand (&strip)[kStripTiles]) {
  if (Backward) {
    load_transposed(window_at(weights, unit, column), strip);
  } else if (weights.pitch % 8 == 0) {
    load_operands(window_at(weights, column, unit), strip);
  } else {
    load_operands<kStripTiles, 4>(window_at(weights, column, unit), strip);
  }
}

FMOE_DEVICE void store_strip(const LoraSide& to, const Result (&sums)[kStripTiles], bf16* results, int rows,
                             int first_column) {
  FMOE_UNROLL
  for (int i = 0; i < kResultValues; ++i) {
    const int row = result_column(lane_index(), i);
    const int column = first_column + result_row(lane_index(), i) * kStripTiles;
    Run<kStripTiles> run;
    FMOE_UNROLL
    for (int n = 0; n < kStripTiles; n += 2)
      run.words[n / 2] = narrow_pair(sums[n].values[i] * to.scale, sums[n + 1].values[i] * to.scale);
    if (row < rows && column < to.width)
      *reinterpret_cast<Run<kStripTiles>*>(results + (row * to.width + column)) = run;
  }
}

template <bool Backward>
FMOE_DEVICE void expand(const LoraArguments& a, const LoraRowsShared& shared, int expert, bf16* results,
                        int rows) {
  constexpr int kPitch = kLoraMostRank + kTileDepth;
  constexpr int kTilesAtOnce = 2;
  const LoraSide& to = Backward ? a.input : a.output;
  const Window weights = weights_of(a, !Backward, expert);
  for (int column = wave_index() * kLoraStrip; column < to.width; column += kLoraRowWaves * kLoraStrip) {
    for (int row = 0; row < rows; row += kTilesAtOnce * kTile) {
      Result sums[kTilesAtOnce][kStripTiles] = {};
      for (int unit = 0; unit < a.rank; unit += kTileDepth) {
        Operand strip[kStripTiles];
        load_strip<Backward>(weights, column, unit, strip);
        FMOE_UNROLL
        for (int m = 0; m < kTilesAtOnce; ++m) {
          const Operand thin =
              load_operand<1>({&shared.thin[row + m * kTile][unit], kPitch, kTile, kTileDepth});
          FMOE_UNROLL
          for (int n = 0; n < kStripTiles; ++n) multiply_tiles(sums[m][n], strip[n], thin);
        }
      }
      FMOE_UNROLL
      for (int m = 0; m < kTilesAtOnce; ++m)
        store_strip(to, sums[m], results + (row + m * kTile) * to.width, rows - row - m * kTile, column);
    }
  }
}

template <bool Backward>
FMOE_DEVICE void shrink_and_expand(const LoraArguments& a) {
  take_turn();
  LoraRowsShared& shared = *shared_memory<LoraRowsShared>();
  const LoraPlace place = place_of_rows(a, shared.place, block_index());
  if (place.expert < 0) return;
  const LoraSide& from = Backward ? a.output : a.input;
  const LoraSide& to = Backward ? a.input : a.output;
  const int row = (block_index() - place.first_block) * kLoraBlockRows;
  const bool leaks = Backward && from.padded && planted(KernelFault::lora_padding_leaks);
  const int real_rows = (leaks ? place.padded : place.real) - row;
  shrink<Backward>(a, {from.values + first_value(from, place, row), from.width, real_rows, from.width},
                   place.expert, shared);
  keep_for_gradients(a, shared, from.thin);
  expand<Backward>(a, shared, place.expert, to.results + first_value(to, place, row),
                   smaller((to.padded ? place.padded : place.real) - row, kLoraBlockRows));
}

// The waves of a block split an expert's rows, and leave their sums in shared memory.
FMOE_DEVICE void sum_over_rows(const LoraArguments& a, const LoraPlace& place, bool of_output, int column,
                               int unit, LoraGradientShared& shared) {
  const LoraSide side = of_output ? a.output : a.input;
  const bf16* thin = of_output ? a.input.thin : a.output.thin;
  const int units = rank_chunks(a) * kTileDepth;
  const bool leaks = !of_output && a.output.padded && planted(KernelFault::lora_padding_leaks);
  const int rows = leaks ? smaller(place.padded, side.rows - place.first_real) : place.real;
  Result sums[kStripTiles][kChunkTiles] = {};
  for (int row = wave_index() * kTileDepth; row < rows; row += kLoraGradientWaves * kTileDepth) {
    Operand strip[kStripTiles];
    load_transposed(
        {side.values + first_value(side, place, row) + column, side.width, rows - row, side.width - column},
        strip);
    const i64 first_unit = i64{place.first_block + row / kLoraBlockRows} * units + unit;
    Operand chunk[kChunkTiles];
    load_operands(
        {thin + first_unit * kLoraBlockRows + row % kLoraBlockRows, kLoraBlockRows, kTileDepth, kTileDepth},
        chunk);
    FMOE_UNROLL
    for (int m = 0; m < kStripTiles; ++m) {
      FMOE_UNROLL
      for (int n = 0; n < kChunkTiles; ++n) multiply_tiles(sums[m][n], strip[m], chunk[n]);
    }
  }
  FMOE_UNROLL
  for (int i = 0; i < kResultValues; ++i) {
    FMOE_UNROLL
    for (int m = 0; m < kStripTiles; ++m) {
      float* row = shared.sums[wave_index()][result_row(lane_index(), i) * kStripTiles + m];
      FMOE_UNROLL
      for (int n = 0; n < kChunkTiles; ++n)
        row[result_column(lane_index(), i) * kChunkTiles + n] = sums[m][n].values[i];
    }
  }
}

}  // namespace

// Twice the threads that they get, which holds them to the registers of two blocks on a multiprocessor.
FMOE_KERNEL(lora_narrow_forward, 512, LoraArguments, a) { shrink_and_expand<false>(a); }
FMOE_KERNEL(lora_narrow_backward, 512, LoraArguments, a) { shrink_and_expand<true>(a); }

// A block for each chunk of the rank, each strip of dA and of dB, and each expert.
FMOE_KERNEL(lora_narrow_gradients, 512, LoraArguments, a) {
  take_turn();
  const int input_strips = divide_up(a.input.width, kLoraStrip);
  const int strips = input_strips + divide_up(a.output.width, kLoraStrip);
  const int first_unit = block_index() % rank_chunks(a) * kTileDepth;
  const int strip = block_index() / rank_chunks(a) % strips;
  const int expert = block_index() / rank_chunks(a) / strips;
  const bool of_output = strip >= input_strips;
  const int first_column = (of_output ? strip - input_strips : strip) * kLoraStrip;
  LoraGradientShared& shared = *shared_memory<LoraGradientShared>();
  const LoraPlace place = place_of_expert(a, shared.place, expert);
  if (place.real == 0 && planted(KernelFault::lora_stale_gradient)) return;
  sum_over_rows(a, place, of_output, first_column, first_unit, shared);
  sync_block();

  // Each thread stores pairs of neighbours: along the rank in dB, and along the width in dA.
  const LoraSide side = of_output ? a.output : a.input;
  bf16* gradient = side.gradient + i64{expert} * a.rank * side.width;
  for (int i = 2 * thread_index(); i < kLoraStrip * kTileDepth; i += 2 * kGradientThreads) {
    const int column = of_output ? i / kTileDepth : i % kLoraStrip;
    const int unit = of_output ? i % kTileDepth : i / kLoraStrip;
    if (first_column + column >= side.width || first_unit + unit >= a.rank) continue;
    float first = 0;
    float second = 0;
    FMOE_UNROLL
    for (const auto& sums : shared.sums) {
      first += sums[column][unit];
      second += sums[of_output ? column : column + 1][of_output ? unit + 1 : unit];
    }
    const int at = of_output ? (first_column + column) * a.rank + first_unit + unit
                             : (first_unit + unit) * side.width + first_column + column;
    *reinterpret_cast<u32*>(gradient + at) = narrow_pair(first * side.scale, second * side.scale);
  }
}

}  // namespace fmoe::device
