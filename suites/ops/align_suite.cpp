#include <climits>

#include <fmt/format.h>

#include "core/hash.hpp"
#include "core/random.hpp"
#include "core/text.hpp"
#include "kernels/align.hpp"
#include "reference/align.hpp"
#include "suites/suite.hpp"

namespace fmoe {

FMOE_DEFINE_JSON(AlignShape, tokens, top_k, experts, block)

namespace {

constexpr const char* kOp = "moe_align";

enum class Ids {
  uniform,
  skewed,   // A few experts get most routes, and many get none.
  one,      // Every route to one expert.
  last,     // Mostly the highest experts.
  full,     // Whole blocks, with no padding.
  remote,   // Id -1 among valid ones, as under expert parallelism.
  absent,   // Every id is -1.
  ragged,   // One route over a whole number of blocks in every bin: all of the capacity is used.
  extra,    // Id E among valid ones.
  invalid,  // Ids below 0 and above E among valid ones.
  none,     // No id is kept.
};
FMOE_NAMES(Ids, "uniform", "skewed", "one", "last", "full", "remote", "absent", "ragged", "extra", "invalid",
           "none")

int32_t invalid_id(int experts, Random& random) {
  // The last three become valid when narrowed or negated.
  const int valid = random.below(experts);
  const std::array ids = {
      -1, -1, -2, INT_MIN, experts + 1, experts + 2, INT_MAX, valid + 65536, valid - 65536, -1 - valid};
  return ids.at(random.below(ids.size()));
}

std::vector<int32_t> draw_ids(const AlignShape& shape, Ids pattern, Random& random) {
  const int experts = shape.experts;
  const int favourite = random.below(experts);
  const auto draw = [&](int route) {
    switch (pattern) {
      case Ids::skewed:
        return (favourite + random.below(1 + random.below(1 + random.below(experts)))) % experts;
      case Ids::one:
        return favourite;
      case Ids::last:
        return random.below(4) == 0 ? random.below(experts)
                                    : experts - 1 - random.below(std::min(experts, 3));
      case Ids::full:
        return (favourite + route / shape.block) % experts;
      case Ids::remote:
        return route == 0 || random.below(3) == 0 ? -1 : random.below(experts);
      case Ids::absent:
        return -1;
      case Ids::ragged:
        return (favourite + (route < shape.bins() ? route : (route - shape.bins()) / shape.block)) %
               shape.bins();
      case Ids::extra:
        return route == 0 || random.below(4) == 0 ? experts : random.below(experts);
      case Ids::invalid:
        return random.below(3) == 0 ? invalid_id(experts, random) : random.below(shape.bins());
      case Ids::none:
        return invalid_id(experts, random);
      default:
        return random.below(experts);
    }
  };
  std::vector<int32_t> ids(shape.routes());
  for (int route = 0; route < shape.routes(); ++route) ids[route] = draw(route);
  random.shuffle(std::span(ids));
  return ids;
}

class AlignTrial final : public Trial {
 public:
  AlignTrial(const AlignShape& shape, Ids pattern, bool endurance, uint64_t seed) : m_shape(shape) {
    Random random(seed);
    std::vector<int32_t> ids;
    for (int set = 0; set < (endurance ? 16 : 3); ++set) {
      // A change of one id catches a result cached on a sample of them.
      if (endurance && set % 2 == 1 && !ids.empty()) {
        int32_t& id = ids[random.below(shape.routes())];
        id = id == 0 ? std::min(1, shape.experts - 1) : 0;
      } else {
        ids = draw_ids(shape, pattern, random);
      }
      input_sets.push_back({Buffer::of(ids)});
      m_expected.push_back(reference::align(shape, ids));
    }
  }

  std::optional<std::string> judge(size_t set, const Tensors& outputs,
                                   reference::Rounding rounding) override {
    return compare(set, outputs, rounding, nullptr);
  }

  ErrorMap locate(size_t set, const Tensors& outputs, reference::Rounding rounding) override {
    std::vector<bool> wrong;
    compare(set, outputs, rounding, &wrong);
    return draw_errors({"sorted_ids", "block", "slot", 0, static_cast<size_t>(m_shape.block)}, wrong);
  }

  bool judges_sizes(reference::Rounding rounding) const override {
    return rounding.dialect != reference::Dialect::freetoken;
  }

 private:
  std::optional<std::string> compare(size_t set, const Tensors& outputs, reference::Rounding rounding,
                                     std::vector<bool>* wrong) const {
    if (outputs[2].size() != sizeof(int32_t)) return "num_post_pad is not one int32";
    const std::span sorted_ids = outputs[0].as<int32_t>();
    const std::span expert_ids = outputs[1].as<int32_t>();
    const int32_t total = outputs[2].as<int32_t>()[0];
    if (!judges_sizes(rounding))
      return reference::judge_alignment(m_shape, m_expected[set], sorted_ids, expert_ids, total, wrong);
    return reference::judge_in_dialect(m_shape, input_sets[set][0].as<int32_t>(), rounding.dialect,
                                       sorted_ids, expert_ids, total, wrong);
  }

  AlignShape m_shape;
  std::vector<reference::Alignment> m_expected;
};

struct Spec {
  int E, T, k, B;  // As in case ids.
  Ids ids = Ids::uniform;
  int calls = 0;
  bool fresh = false;
};

Case make_case(const Spec& spec, Level level, Reach reach = Reach::everywhere) {
  const AlignShape shape{spec.T, spec.k, spec.E, spec.B};
  Json described = shape;
  const bool valid =
      contains(std::array{Ids::uniform, Ids::skewed, Ids::one, Ids::last, Ids::full}, spec.ids);
  described["valid_ids"] = valid;
  described["valid_or_remote_ids"] = valid || spec.ids == Ids::remote || spec.ids == Ids::absent;
  return {.op = kOp,
          .parameters = fmt::format("E={},T={},k={},B={},ids={}{}", spec.E, spec.T, spec.k, spec.B,
                                    name_of(spec.ids), print_calls(spec.calls)),
          .level = level,
          .reach = reach,
          .calls = spec.calls,
          .fresh_processes = spec.fresh,
          .shape = described,
          .signature = {.inputs = {{"ids", DType::int32, {spec.T, spec.k}}},
                        .outputs = {{"sorted_ids", DType::int32, {shape.capacity()}},
                                    {"expert_ids", DType::int32, {shape.block_capacity()}},
                                    {"num_post_pad", DType::int32, {1}}}},
          .prepare = [=](uint64_t seed, const std::string& name) {
            return std::make_unique<AlignTrial>(shape, spec.ids, spec.calls > 0, derive_seed(seed, name));
          }};
}

Case parse_align(const std::string& parameters) {
  const Parameters p(parameters, {"E", "T", "k", "B", "ids", "calls"});
  const Spec spec{.E = p.integer("E", 1, kMostCaseExperts),
                  .T = p.integer("T", 0, kMostCaseTokens),
                  .k = p.integer("k", 1, 1024),
                  .B = p.integer("B", 1, 1024),
                  .ids = p.choice<Ids>("ids"),
                  .calls = parse_calls(p)};
  Parameters::require_at_most("T*k", 1.0 * spec.T * spec.k, 1 << 25);
  return make_case(spec, Level::standard);
}

std::vector<Case> cases(const std::vector<Model>& models) {
  using enum Ids;
  std::vector<Case> all;
  const auto add = [&](Level level, std::initializer_list<Spec> specs, Reach reach = Reach::everywhere) {
    for (const Spec& spec : specs) all.push_back(make_case(spec, level, reach));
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
  for (const Ids ids : {uniform, one, last, full, remote, absent, extra, invalid, none}) {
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
      256, [](int tokens) { return make_case({.E = 64, .T = tokens, .k = 6, .B = 16}, Level::standard); },
      all);
  for (const Model& model : models) {
    const Spec spec{.E = model.experts.experts, .T = 1024, .k = model.experts.top_k, .B = 64, .ids = skewed};
    all.push_back(make_case(spec, Level::standard, Reach::gpu));
    all.back().models = {model.name};
  }
  return all;
}

std::vector<Benchmark> benchmarks(const std::optional<Model>& model) {
  ExpertsShape layer = benchmark_model(model).experts;
  std::vector<Benchmark> all;
  for (const int tokens : {1, 16, 128, 1024, 4096, 16384}) {
    layer.tokens = tokens;
    const Case test =
        make_case({layer.experts, tokens, layer.top_k, tokens <= layer.experts ? 16 : 64}, Level::deep);
    all.push_back({.test = test,
                   .tokens = tokens,
                   .routings = draw_routings(layer),
                   .bytes = 1.0 * test.signature.bytes()});
  }
  return all;
}

AlignBuffers buffers(const Addresses& at) {
  return {at.get<int32_t>("ids"), at.get<int32_t>("sorted_ids"), at.get<int32_t>("expert_ids"),
          at.get<int32_t>("num_post_pad")};
}

int call_plugin(void* function, const Json& json, const Addresses& addresses, void* stream) {
  using Entry = int(const int32_t*, int32_t, int32_t, int32_t, int32_t, int32_t*, int32_t*, int32_t*, void*);
  const auto shape = json.get<AlignShape>();
  const AlignBuffers b = buffers(addresses);
  return reinterpret_cast<Entry*>(function)(b.ids, shape.tokens, shape.top_k, shape.experts, shape.block,
                                            b.sorted_ids, b.expert_ids, b.num_post_pad, stream);
}

}  // namespace

Suite align_suite() {
  return {.op = kOp,
          .description = "Sorts routes into padded blocks by expert. Exact, in any order within an expert.",
          .cases = cases,
          .parse = parse_align,
          .paths = {own_path(kOp, kAlignTuned, buffers), own_path(kOp, kAlignPortable, buffers)},
          .benchmarks = benchmarks,
          .plugin_symbol = "fmoe_plugin_moe_align",
          .plugin_takes = [](const Json&) { return true; },
          .call_plugin = call_plugin};
}

}  // namespace fmoe
