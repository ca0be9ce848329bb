#ifndef FMOE_WIDE_EXPERTS_CUH
#define FMOE_WIDE_EXPERTS_CUH

// The projections of many routes, on Hopper. A block stays on its multiprocessor and takes one task after
// another: 256 weight rows of an expert, through one aligned block of its routes. Three waves copy weights
// and inputs into a ring of stages, running ahead from one task into the next. Eight waves unpack each weight
// once, and multiply it with as many tiles of routes as the task really has.

#include "wide_store.cuh"

namespace fmoe::device {
namespace {

// The next task is taken this many chunks before the copies of one end, which is about what planning it
// takes.
constexpr int kPlanningChunks = 4;

FMOE_DEVICE u8* stage_at(const WideArguments& w, Turn turn) {
  return shared_memory<u8>() + kWideControlBytes + turn.index * w.stage_bytes;
}

// Where each of for_my_routes() starts in the inputs, in packs; -1 for padding.
template <int MostRoutes>
struct InputSources {
  static constexpr int kCount = (MostRoutes + kRoutesApart - 1) / kRoutesApart * 2;
  int packs[kCount];
};

template <int MostRoutes>
FMOE_DEVICE InputSources<MostRoutes> input_sources(const WideProjection& p, const WideTask& task,
                                                   u32 thread) {
  InputSources<MostRoutes> sources;
  FMOE_UNROLL
  for (int i = 0; i < InputSources<MostRoutes>::kCount; ++i) {
    const int slot = static_cast<int>(thread) / 8 * 2 + i % 2 + i / 2 * kRoutesApart;
    const int row = slot < MostRoutes ? task.input_rows[slot] : -1;
    sources.packs[i] = row < 0 ? -1 : row * (p.input_pitch / 8) + static_cast<int>(thread % kStagePacks);
  }
  return sources;
}

// fetch_inputs() for a format that keeps its sources. Its inputs are arranged, so every chunk is whole.
template <typename F, int MostRoutes>
FMOE_DEVICE void fetch_kept_inputs(const WideArguments& w, const WideProjection& p,
                                   const InputSources<MostRoutes>& sources, const Fetch& fetch) {
  constexpr WideShape kShape = Wide<F>::kShape;
  static_assert(kShape.arranged);
  const Pack* first = reinterpret_cast<const Pack*>(p.inputs + fetch.chunk * kShape.depth);
  Pack* rows = reinterpret_cast<Pack*>(fetch.weights + kShape.weight_bytes);
  const u32 upper = swizzled(fetch.thread / 8 * 2, 0, fetch.thread % kStagePacks);
  FMOE_UNROLL
  for (int i = 0; i < InputSources<MostRoutes>::kCount; ++i) {
    if (sources.packs[i] < 0) break;
    Pack* mine = rows + (i % 2 == 0 ? upper : (upper ^ 1) + kStagePacks) + i / 2 * kRoutesApart * kStagePacks;
    FMOE_UNROLL
    for (int half = 0; half < kShape.depth / kStageDepth; ++half)
      copy_pack(mine + half * w.block_routes * kStagePacks,
                first + static_cast<u32>(sources.packs[i]) + half * kStagePacks, true);
  }
}

// Padding is left out: whatever its place in the stage holds reaches only its own sums.
template <typename F, int MostRoutes>
FMOE_DEVICE void fetch_inputs(const WideArguments& w, const WideProjection& p, const WideTask& task,
                              const Fetch& fetch) {
  constexpr WideShape kShape = Wide<F>::kShape;
  const u32 pack = fetch.thread % kStagePacks;
  const int at = fetch.chunk * kShape.depth + pack * 8;
  const int pitch = p.input_pitch;
  const bf16* first = p.inputs + at;
  Pack* rows = reinterpret_cast<Pack*>(fetch.weights + kShape.weight_bytes);
  for_my_routes<MostRoutes>(task.input_rows, fetch.thread, [&](u32 slot, int further, int row) {
    const u8* source = row_of(first, row, 2 * pitch);
    FMOE_UNROLL
    for (int half = 0; half < kShape.depth / kStageDepth; ++half) {
      copy_pack(rows + half * w.block_routes * kStagePacks + swizzled(slot, further, pack),
                source + 2 * half * kStageDepth, kShape.arranged || at + half * kStageDepth < pitch);
    }
  });
  if constexpr (F::kInputs == InputCodes::int8) {
    const u32 blocks = static_cast<u32>(pitch) / 32;
    const u32 block = fetch.chunk * 4 + fetch.thread % 4;
    for_my_rows<MostRoutes, 4>(task.input_rows, fetch.thread, [&](int further, int row) {
      if (row < 0) return;
      copy_bytes<4>(Wide<F>::input_scale(fetch.weights, fetch.thread % 4, fetch.thread / 4 + further),
                    row_of(w.layer.input_scales + block, row, 4 * blocks), block < blocks ? 4 : 0);
    });
  }
}

template <typename F, int MostRoutes>
FMOE_DEVICE void fetch_tasks(const WideArguments& w) {
  Turn stage;
  for (Turn turn;; move_on(turn, kWideTasks)) {
    const WideTask& task = control().tasks[turn.index];
    const int projection = wait_for_task(turn);
    if (projection == kNoTask) break;
    const WideProjection& p = w.projections[projection];
    const MatrixArguments m = p.matrix;
    const u8* data = m.data + task.expert * m.data_bytes;
    const u8* scales = m.scales + task.expert * m.scale_bytes;
    const int piece = task.piece;
    const int chunks = divide_up(m.depth, Wide<F>::kShape.depth);
    const u32 thread = fresh_thread_index() % 128;
    const typename Wide<F>::Sources weights = Wide<F>::sources(m, task.weight_rows, thread);
    [[maybe_unused]] const InputSources<MostRoutes> inputs = input_sources<MostRoutes>(p, task, thread);
    FMOE_KEEP_ROLLED
    for (int chunk = 0; chunk < chunks; ++chunk, move_on(stage, w.stages)) {
      if (chunk == larger(chunks - kPlanningChunks, 0)) arrive_as_wave(control().task_wanted);
      const Fetch fetch = {data,
                           scales,
                           task.weight_rows,
                           stage_at(w, stage),
                           piece,
                           chunk,
                           Wide<F>::kKeepsSources ? thread : fresh_thread_index() % 128};
      wait_for_phase(control().stage_used[stage.index], stage.lap ^ 1);
      Wide<F>::fetch(m, weights, fetch);
      if constexpr (Wide<F>::kKeepsSources) {
        fetch_kept_inputs<F>(w, p, inputs, fetch);
      } else {
        fetch_inputs<F, MostRoutes>(w, p, task, fetch);
      }
      arrive_with_copies(control().stage_filled[stage.index]);
    }
  }
  // No thread may leave with copies under way.
  commit_copies();
  wait_for_copies<0>();
}

// Each of a task's chunks in turn, once it has arrived.
template <typename F, typename Use>
FMOE_DEVICE void use_chunks(const WideArguments& w, int depth, Turn& stage, Use use) {
  constexpr WideShape kShape = Wide<F>::kShape;
  FMOE_KEEP_ROLLED
  for (int chunk = 0; chunk * kShape.depth < depth; ++chunk, move_on(stage, w.stages)) {
    wait_for_phase(control().stage_filled[stage.index], stage.lap);
    const u8* weights = stage_at(w, stage);
    use(Chunk{weights, shared_rows(weights + kShape.weight_bytes), w.block_routes, chunk});
    arrive_as_wave(control().stage_used[stage.index]);
  }
}

template <typename F>
struct MultiplyChunks {
  template <typename Count, int Sums>
  FMOE_DEVICE void run(Count routes, const WideArguments& w, int depth, Turn& stage,
                       typename Wide<F>::Task& task, float (&sums)[2][Sums]) {
    use_chunks<F>(w, depth, stage, [&](const Chunk& chunk) {
      publish_inputs(routes);
      hold_sums(sums[0], routes);
      hold_sums(sums[1], routes);
      Wide<F>::multiply(task, chunk, routes, sums);
      hold_sums(sums[0], routes);
      hold_sums(sums[1], routes);
    });
  }
};

// Calls MultiplyChunks for the task's routes, which are that many times eight.
template <typename F, int MostRoutes, typename... Arguments>
FMOE_DEVICE void multiply_routes(int eights, Arguments&... arguments) {
  constexpr bool kByWaves = Wide<F>::kTakesWaveRoutes && MostRoutes <= kMostFewRoutes;
  if constexpr (kByWaves) {
    if (eights == 1) return MultiplyChunks<F>::run(WaveRoutes<8>{}, arguments...);
    if (eights == 2) return MultiplyChunks<F>::run(WaveRoutes<16>{}, arguments...);
  }
  with_routes<kByWaves ? 2 * kTile : kTile, MostRoutes, MultiplyChunks<F>>(round_up(8 * eights, kTile),
                                                                           arguments...);
}

template <typename F, int MostRoutes>
FMOE_DEVICE void multiply_tasks(const WideArguments& w) {
  Turn stage;
  for (Turn turn;; move_on(turn, kWideTasks)) {
    const WideTask& task = control().tasks[turn.index];
    const int projection = wait_for_task(turn);
    if (projection == kNoTask) return;
    const WideProjection& p = w.projections[projection];
    const int depth = p.matrix.depth;
    const int first_slot = lane_index() * 8;
    // Four waves multiply together, and have nothing to do if the outputs end before their first.
    const int first_column = (task.piece * kWideRows + wave_index() / 4 * kHalfSlots) >> (p.is_down ? 0 : 1);
    const int eights = count_bits(ballot(first_column < p.output_pitch && first_slot < kMostWideRoutes &&
                                         task.routes[first_slot] < w.layer.routes));
    const int tiles = (eights + 1) / 2;
    if (tiles == 0) {
      use_chunks<F>(w, depth, stage, [](const Chunk&) {});
      wait_for_phase(control().task_complete[turn.index], turn.lap);
    } else {
      typename Wide<F>::Task mine = Wide<F>::begin(p, task.expert, task.piece);
      float sums[2][MostRoutes / 2] = {};
      multiply_routes<F, MostRoutes>(eights, w, depth, stage, mine, sums);
      wait_for_phase(control().task_complete[turn.index], turn.lap);
      if (p.is_down) {
        store_down<F>(w.layer, task, tiles, sums);
      } else {
        store_gate_up<F>(w.layer, w.projections[0], task, tiles, sums);
      }
    }
    arrive_as_wave(control().task_stored[turn.index]);
  }
}

template <typename F, int MostRoutes>
FMOE_DEVICE void wide_project(const WideArguments& w) {
  if (thread_index() < kWideTasks) {
    set_up(control().task_described[thread_index()], kPlanningThreads);
    set_up(control().task_complete[thread_index()], kPlanningThreads);
    set_up(control().task_stored[thread_index()], kMultiplyingWaves);
  }
  if (thread_index() < kMostWideStages) {
    set_up(control().stage_filled[thread_index()], kFetchingThreads);
    set_up(control().stage_used[thread_index()], kMultiplyingWaves);
  }
  if (thread_index() == 0) set_up(control().task_wanted, kFetchingThreads / kWave);
  sync_block();
  take_turn();
  // Each thread starts with 168 registers where the block is alone, and otherwise with 80.
  constexpr bool kIsAlone = MostRoutes > kMostFewRoutes;
  constexpr int kServing = !kIsAlone ? 48 : Wide<F>::kKeepsSources ? 56 : 40;
  const u32 wave = shuffle(wave_index(), 0);
  if (wave < kMultiplyingWaves) {
    take_registers<(3 * (kIsAlone ? 168 : 80) - kServing) / 2>();
    multiply_tasks<F, MostRoutes>(w);
  } else {
    give_up_registers<kServing>();
    wave < kMultiplyingWaves + kFetchingThreads / kWave ? fetch_tasks<F, MostRoutes>(w) : plan_tasks<F>(w);
  }
}

// Zeroes the counters, and arranges the tokens, which DS-FP4 also quantises here. Every format's order takes
// a thread's 32 positions from four runs of eight values.
template <typename F>
FMOE_DEVICE void wide_prepare(const WidePrepareArguments& p) {
  take_turn();
  if (global_index() < p.counter_count) p.counters[global_index()] = 0;
  const ArrangeArguments& a = p.inputs;
  const int chunks = divide_up(a.depth, kDecodeDepth);
  const u32 chunk = static_cast<u32>(global_index() / (kDecodeDepth / kArrangedByThread));
  const u32 row = chunk / chunks;
  const bool present = row < static_cast<u32>(a.rows);
  const int first = (chunk - row * chunks) * kDecodeDepth +
                    Wide<F>::depth_at(thread_index() * kArrangedByThread % kDecodeDepth);
  Pack runs[4];
  FMOE_UNROLL
  for (int run = 0; run < 4; ++run) {
    const int at = first + Wide<F>::depth_at(2 * run);
    runs[run] =
        present && at < a.depth ? *reinterpret_cast<const Pack*>(a.values + i64{row} * a.depth + at) : Pack{};
  }
  if (F::kInputs == InputCodes::fp8) fp8_round_trip(runs);
  if (!present) return;
  FMOE_UNROLL
  for (int pack = 0; pack < 4; ++pack) {
    Pack arranged = {};
    FMOE_UNROLL
    for (int i = 0; i < 8; ++i)
      arranged.words[i / 2] |=
          bits_of(element(runs[i / 2], Wide<F>::depth_at(8 * pack + i) % 8)) >> (i % 2 == 0 ? 16 : 0);
    reinterpret_cast<Pack*>(a.arranged)[4 * global_index() + pack] = arranged;
  }
}

}  // namespace
}  // namespace fmoe::device

#define FMOE_WIDE_KERNELS(format, F)                                                       \
  FMOE_KERNEL(format##_wide_prepare, 256, WidePrepareArguments, p) { wide_prepare<F>(p); } \
  FMOE_KERNEL(format##_wide_many, FMOE_RESIDENT(kWideThreads, 1), WideArguments, w) {      \
    wide_project<F, Wide<F>::kShape.most_routes>(w);                                       \
  }

#define FMOE_PACKED_WIDE_KERNELS(format, F)                                          \
  FMOE_WIDE_KERNELS(format, F)                                                       \
  FMOE_KERNEL(format##_wide_few, FMOE_RESIDENT(kWideThreads, 2), WideArguments, w) { \
    wide_project<F, Wide<F>::kShape.few_routes>(w);                                  \
  }

#endif
