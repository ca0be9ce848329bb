#ifndef FMOE_WIDE_TASKS_CUH
#define FMOE_WIDE_TASKS_CUH

// A wide block's tasks, and the wave that takes them and describes them to the others.

#include "fp8_inputs.cuh"
#include "wide_stages.cuh"

namespace fmoe::device {
namespace {

constexpr int kNoTask = -1;

struct alignas(16) WideTask {
  int routes[kMostWideRoutes];      // Padding comes last.
  int input_rows[kMostWideRoutes];  // -1 for padding.
  int weight_rows[kWideRows];       // By slot.
  float weights[kMostWideRoutes];
  float terms[kWideRows];  // By place.
  int projection;          // Or kNoTask.
  int block;
  int piece;
  int expert;
};

struct WideControl {
  WideTask tasks[kWideTasks];
  Barrier task_described[kWideTasks];  // All but the weights and terms, which take longer.
  Barrier task_complete[kWideTasks];
  Barrier task_stored[kWideTasks];
  Barrier task_wanted;  // The fetching waves are near the end of the latest.
  Barrier stage_filled[kMostWideStages];
  Barrier stage_used[kMostWideStages];
};
static_assert(sizeof(WideControl) <= kWideControlBytes);

FMOE_DEVICE WideControl& control() { return *shared_memory<WideControl>(); }

// A thread's place in a ring, and the parity of the lap that it is on.
struct Turn {
  int index = 0;
  u32 lap = 0;
};

FMOE_DEVICE void move_on(Turn& turn, int ring) {
  if (++turn.index == ring) turn = {0, turn.lap ^ 1};
}

// Returns the task's projection. The shuffle tells the compiler that a wave takes one side of each branch.
FMOE_DEVICE int wait_for_task(Turn turn) {
  wait_for_phase(control().task_described[turn.index], turn.lap);
  return static_cast<int>(shuffle(control().tasks[turn.index].projection, 0));
}

// Calls put(slot, load(slot)) for a planning thread's share of `Slots`, with all of its loads under way at
// once.
template <int Slots, typename Load, typename Put>
FMOE_DEVICE void for_my_slots(Load load, Put put) {
  static_assert(Slots % kPlanningThreads == 0);
  constexpr int kCount = Slots / kPlanningThreads;
  const u32 first = fresh_thread_index() % kPlanningThreads;
  decltype(load(0)) loaded[kCount];
  FMOE_UNROLL
  for (int i = 0; i < kCount; ++i) loaded[i] = load(first + i * kPlanningThreads);
  FMOE_UNROLL
  for (int i = 0; i < kCount; ++i) put(first + i * kPlanningThreads, loaded[i]);
}

// The tasks that the block has taken, and that the planning wave has not yet seen stored.
struct HeldTasks {
  Turn oldest;
  int count = 0;
};

// Whether tasks of the second projection, in any block of the grid, may be waiting for the oldest.
FMOE_DEVICE bool is_awaited(const WideArguments& w, const HeldTasks& held) {
  return held.count > 0 && w.projections[1].pieces > 0 && control().tasks[held.oldest.index].projection == 0;
}

// A task of gate_up stores exactly one of the quantiser's blocks for each route. The planning wave has time
// to quantise those while the others multiply the next task.
FMOE_DEVICE void quantize_stored(const WideArguments& w, const WideTask& task) {
  const ExpertsArguments& a = w.layer;
  const u32 lane = fresh_thread_index() % kWave;
  FMOE_KEEP_ROLLED
  for (int first = 0; first < w.block_routes && task.routes[first] < a.routes; first += kWave / 4) {
    const int route = task.routes[first + lane / 4];
    Pack* mine =
        reinterpret_cast<Pack*>(output_row<Stage::gate_up>(a, route) + task.piece * kHalfSlots) + lane % 4;
    Pack values[4];
    FMOE_UNROLL
    for (int i = 0; i < 4; ++i) values[i] = route < a.routes ? mine[4 * i] : Pack{};
    fp8_round_trip(values);
    if (route >= a.routes) continue;
    FMOE_UNROLL
    for (int i = 0; i < 4; ++i) mine[4 * i] = values[i];
  }
  sync_wave();
}

template <typename F>
FMOE_DEVICE void retire_oldest(const WideArguments& w, HeldTasks& held) {
  wait_for_phase(control().task_stored[held.oldest.index], held.oldest.lap);
  if (F::kInputs == InputCodes::fp8 && is_awaited(w, held))
    quantize_stored(w, control().tasks[held.oldest.index]);
  if (lane_index() == 0 && is_awaited(w, held))
    count_and_release(w.pieces_stored + control().tasks[held.oldest.index].block);
  move_on(held.oldest, kWideTasks);
  --held.count;
}

// Tasks are taken in order, so each that this waits for is with a block that is running. Such a block retires
// its own before it waits, so no two wait for each other.
template <typename F>
FMOE_DEVICE void wait_for_activations(const WideArguments& w, HeldTasks& held, int block) {
  while (ballot(static_cast<u32>(acquired(w.pieces_stored + block)) <
                static_cast<u32>(w.projections[0].pieces)) != 0) {
    if (is_awaited(w, held)) retire_oldest<F>(w, held);
  }
}

template <typename F>
FMOE_DEVICE void describe_task(const WideArguments& w, const WideProjection& p, WideTask& task, int block,
                               int piece) {
  const ExpertsArguments& a = w.layer;
  const int expert = a.expert_ids[block];
  const int* routes = a.sorted_ids + block * w.block_routes;
  const u32 routes_of_row = p.is_down ? 1 : a.top_k;
  for_my_slots<kMostWideRoutes>([&](int slot) { return slot < w.block_routes ? routes[slot] : a.routes; },
                                [&](int slot, int route) {
                                  task.routes[slot] = route;
                                  task.input_rows[slot] =
                                      route < a.routes ? static_cast<int>(route / routes_of_row) : -1;
                                });
  for_my_slots<kWideRows>([&](int slot) { return row_at<F>(p, piece, place_of(slot)); },
                          [&](int slot, int row) { task.weight_rows[slot] = row; });
  task.block = block;
  task.piece = piece;
  task.expert = expert;
}

// Each thread reads back only what it wrote itself.
template <typename F>
FMOE_DEVICE void fetch_factors(const WideArguments& w, const WideProjection& p, WideTask& task) {
  const ExpertsArguments& a = w.layer;
  const bool weighs = a.weight_on_input != p.is_down;
  for_my_slots<kMostWideRoutes>([&](int slot) { return task.routes[slot]; },
                                [&](int slot, int route) {
                                  if (weighs && route < a.routes)
                                    return copy_bytes<4>(task.weights + slot, a.weights + route, 4);
                                  task.weights[slot] = 1;
                                });
  MatrixArguments m = p.matrix;
  if (m.row_terms == nullptr) return;
  m.row_terms += i64{task.expert} * m.rows;
  for_my_slots<kWideRows>(
      [&](int slot) { return F::row_term(m, task.weight_rows[slot]); },
      [&](int slot, float term) { task.terms[place_of(slot)] = Wide<F>::kTermScale * term; });
}

template <typename F>
FMOE_DEVICE void plan_tasks(const WideArguments& w) {
  const int blocks = *w.layer.num_post_pad / w.block_routes;
  const u32 first_tasks = blocks * w.projections[0].pieces;
  HeldTasks held;
  Turn turn;
  for (u32 taken = 0;; ++taken, ++held.count, move_on(turn, kWideTasks)) {
    while (held.count >= (is_awaited(w, held) ? 2 : kWideTasks)) retire_oldest<F>(w, held);
    // A task that is taken early may leave another block idle at the end.
    wait_for_phase(control().task_wanted, (taken + 1) % 2);
    const u32 number = shuffle(lane_index() == 0 ? global_fetch_add(w.tasks_taken, 1) : 0, 0);
    if (number >= first_tasks + blocks * w.projections[1].pieces) break;

    const int projection = number < first_tasks ? 0 : 1;
    const WideProjection& p = w.projections[projection];
    const u32 within = number - projection * first_tasks;
    const int block = static_cast<int>(within / p.pieces);
    WideTask& task = control().tasks[turn.index];
    task.projection = projection;
    describe_task<F>(w, p, task, block, static_cast<int>(within % p.pieces));
    if (projection == 1) wait_for_activations<F>(w, held, block);
    arrive(control().task_described[turn.index]);
    fetch_factors<F>(w, p, task);
    arrive_with_copies(control().task_complete[turn.index]);
  }
  control().tasks[turn.index].projection = kNoTask;
  arrive(control().task_described[turn.index]);
  while (held.count > 0) retire_oldest<F>(w, held);
}

}  // namespace
}  // namespace fmoe::device

#endif
