#include "kernels/align.hpp"
#include "suites/ops/align_case.hpp"
#include "suites/suite.hpp"
#include "suites/sweep.hpp"

namespace fmoe {
namespace {

AlignSpec swept_alignment(const SweepPoint& p) {
  return {.E = p[0], .T = p[1], .k = p[2], .B = p[3], .ids = static_cast<AlignIds>(p[4])};
}

std::vector<SweepPoint> alignment_pairs() {
  using enum AlignIds;
  const auto band = [](AlignIds a, AlignIds b) { return Band{static_cast<int>(a), static_cast<int>(b)}; };
  Axis experts = expert_axis();
  experts.push_back({1100, 2000, 3000});
  Axis tokens = token_axis();
  tokens.push_back({32771, 65539, 70001});
  const Axis blocks = {{1, 3, 8}, {16}, {32, 48, 64}, {96, 128}, {192, 256}};
  const Axis ids = {band(uniform, ragged), band(skewed, last), band(invalid, remote)};
  return cover_pairs({experts, tokens, top_k_axis(), blocks, ids}, [](const SweepPoint& point) {
    const AlignSpec s = swept_alignment(point);
    const int capacity = AlignShape{s.T, s.k, s.E, s.B}.capacity();
    return capacity <= 900'000 ? std::optional<double>(capacity) : std::nullopt;
  });
}

void add_align_sweep(std::vector<Case>& all) {
  using enum AlignIds;
  const auto add = [&](const AlignSpec& spec, Audience audience = Audience::not_engines) {
    // Emulated, the portable kernels take a step for each route in each bin.
    const bool is_small = int64_t{spec.T} * spec.k * spec.E <= 4096;
    add_unless_listed(align_case(spec, Level::standard), is_small ? Reach::everywhere : Reach::not_emulated,
                      audience, all);
  };
  add({.E = 72, .T = 4099, .k = 10, .B = 64}, Audience::all);
  add({.E = 288, .T = 3, .k = 8, .B = 16}, Audience::all);
  add({.E = 384, .T = 16411, .k = 8, .B = 256}, Audience::all);
  add({.E = 512, .T = 1031, .k = 22, .B = 128, .ids = skewed}, Audience::all);
  for (const SweepPoint& point : alignment_pairs()) add(swept_alignment(point));
  constexpr std::array kBlocks = {16, 128, 32, 256, 64};
  size_t turn = 0;
  for (const ExpertCount& count : expert_counts())
    add({.E = count.experts, .T = count.tokens, .k = count.top_k, .B = kBlocks.at(turn++ % kBlocks.size())});
  // Every bin is padded, so the padding alone passes 2^17 and 2^19 slots.
  add({.E = 1024, .T = 515, .k = 4, .B = 192, .ids = ragged});
  add({.E = 4096, .T = 1031, .k = 8, .B = 256, .ids = ragged});
  // More than 2^17 tokens, and 2^20 routes.
  add({.E = 96, .T = 131101, .k = 8, .B = 128});
}

std::vector<Case> align_cases(const std::vector<Model>& models) {
  using enum AlignIds;
  std::vector<Case> all;
  const auto add = [&](Level level, std::initializer_list<AlignSpec> specs, Reach reach = Reach::everywhere) {
    for (const AlignSpec& spec : specs) all.push_back(align_case(spec, level, reach));
  };
  add(Level::quick, {
                        {.E = 128, .T = 16, .k = 8, .B = 16, .ids = skewed, .fresh = true},
                        {.E = 128, .T = 1, .k = 8, .B = 16},
                        {.E = 128, .T = 0, .k = 8, .B = 16},
                        {.E = 128, .T = 16, .k = 8, .B = 16, .ids = invalid},
                        {.E = 128, .T = 128, .k = 8, .B = 16, .ids = extra},
                        {.E = 128, .T = 129, .k = 8, .B = 64, .ids = one},
                        {.E = 128, .T = 513, .k = 8, .B = 64, .ids = skewed, .fresh = true},
                        {.E = 32, .T = 24, .k = 4, .B = 16, .ids = remote},
                        {.E = 2048, .T = 40, .k = 6, .B = 16, .ids = last},
                    });
  // Both sides of each switch in routes: E + 1 (capacity), 256 and 4096 (ours), 1024 (the engines').
  for (const int routes : {32, 64, 128, 129, 256, 257, 512, 1023, 1024, 1025, 2048, 4096, 4097, 8192}) {
    add(Level::standard, {{.E = 128, .T = routes, .k = 1, .B = 16, .ids = ragged}});
  }
  for (const AlignIds ids : {uniform, one, last, full, remote, absent, extra, invalid, none}) {
    add(Level::standard,
        {{.E = 32, .T = 48, .k = 4, .B = 16, .ids = ids}, {.E = 160, .T = 704, .k = 6, .B = 64, .ids = ids}});
  }
  // Around each power of two that a counter, a scan or an id's type could stop at.
  for (const int experts : {1, 2, 63, 64, 255, 256, 257, 960, 1022, 1023, 1024, 1025, 2049, 4096}) {
    add(Level::standard, {{.E = experts, .T = 50, .k = 2, .B = 16, .ids = last}});
  }
  for (const int block : {1, 2, 4, 8, 24, 32, 128, 256}) {
    add(Level::standard, {{.E = 8, .T = (9 + 2 * block), .k = 1, .B = block, .ids = ragged}});
  }
  for (const int top_k : {3, 5, 7, 9, 12, 16})
    add(Level::standard, {{.E = 32, .T = 13, .k = top_k, .B = 16}});
  add(Level::standard, {
                           {.E = 8, .T = 1, .k = 1, .B = 16},
                           {.E = 8, .T = 1, .k = 1, .B = 16, .ids = none},
                           {.E = 8, .T = 5000, .k = 2, .B = 128, .ids = invalid},
                           {.E = 512, .T = 103, .k = 10, .B = 32, .ids = invalid},
                           {.E = 1024, .T = 600, .k = 8, .B = 64, .ids = extra},
                           {.E = 4096, .T = 16, .k = 8, .B = 16, .ids = invalid},
                           {.E = 4096, .T = 600, .k = 8, .B = 16, .ids = ragged},
                           {.E = 8, .T = 8750, .k = 8, .B = 64, .ids = one},
                           {.E = 32, .T = 12, .k = 4, .B = 16, .ids = invalid, .calls = kEnduranceCalls},
                           {.E = 32, .T = 1100, .k = 4, .B = 64, .ids = skewed, .calls = 48},
                       });
  add(Level::standard,
      {
          {.E = 1100, .T = 40, .k = 3, .B = 8, .calls = kEnduranceCalls},
          {.E = 128, .T = 16384, .k = 8, .B = 64, .ids = skewed},
          // For engines that forbid the ids of the cases above: both sides of their switch.
          {.E = 32, .T = 1023, .k = 1, .B = 16},
          {.E = 32, .T = 1024, .k = 1, .B = 16},
          {.E = 128, .T = 513, .k = 8, .B = 64, .ids = invalid, .calls = kEnduranceCalls},
          {.E = 128, .T = 128, .k = 8, .B = 16, .ids = skewed, .calls = kEnduranceCalls},
      },
      Reach::not_emulated);
  add(Level::deep,
      {{.E = 4096, .T = 16384, .k = 8, .B = 64, .ids = invalid}, {.E = 256, .T = 262144, .k = 8, .B = 128}},
      Reach::not_emulated);
  add_batch_sizes(
      256, [](int tokens) { return align_case({.E = 64, .T = tokens, .k = 6, .B = 16}, Level::standard); },
      all);
  add_align_sweep(all);
  for (const Model& model : models) {
    const AlignSpec spec{
        .E = model.experts.experts, .T = 1024, .k = model.experts.top_k, .B = 64, .ids = skewed};
    all.push_back(align_case(spec, Level::standard, Reach::gpu));
    all.back().models = {model.name};
  }
  return all;
}

std::vector<Benchmark> align_benchmarks(const std::optional<Model>& model) {
  ExpertsShape layer = benchmark_model(model).experts;
  std::vector<Benchmark> all;
  for (const int tokens : {1, 16, 128, 1024, 4096, 16384}) {
    layer.tokens = tokens;
    const Case test =
        align_case({layer.experts, tokens, layer.top_k, tokens <= layer.experts ? 16 : 64}, Level::deep);
    all.push_back({.test = test,
                   .tokens = tokens,
                   .routings = draw_routings(layer),
                   .bytes = 1.0 * test.signature.bytes()});
  }
  return all;
}

AlignBuffers align_buffers(const Addresses& at) {
  return {at.get<int32_t>("ids"), at.get<int32_t>("sorted_ids"), at.get<int32_t>("expert_ids"),
          at.get<int32_t>("num_post_pad")};
}

int call_align_plugin(void* function, const Json& json, const Addresses& addresses, void* stream) {
  using Entry = int(const int32_t*, int32_t, int32_t, int32_t, int32_t, int32_t*, int32_t*, int32_t*, void*);
  const auto shape = json.get<AlignShape>();
  const AlignBuffers b = align_buffers(addresses);
  return reinterpret_cast<Entry*>(function)(b.ids, shape.tokens, shape.top_k, shape.experts, shape.block,
                                            b.sorted_ids, b.expert_ids, b.num_post_pad, stream);
}

}  // namespace

Suite align_suite() {
  return {.op = kAlignOp,
          .description = "Sorts routes into padded blocks by expert. Exact, in any order within an expert.",
          .cases = align_cases,
          .parse = parse_align,
          .paths = {own_path(kAlignOp, kAlignTuned, align_buffers),
                    own_path(kAlignOp, kAlignPortable, align_buffers)},
          .benchmarks = align_benchmarks,
          .plugin_symbol = "fmoe_plugin_moe_align",
          .plugin_takes = [](const Json&) { return true; },
          .call_plugin = call_align_plugin};
}

}  // namespace fmoe
