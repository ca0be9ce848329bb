#include "suites/ops/align_case.hpp"

#include <climits>

#include <fmt/format.h>

#include "core/hash.hpp"
#include "core/random.hpp"
#include "core/text.hpp"
#include "reference/align.hpp"

namespace fmoe {

FMOE_DEFINE_JSON(AlignShape, tokens, top_k, experts, block)

namespace {

int32_t invalid_id(int experts, Random& random) {
  // The last three become valid when narrowed or negated.
  const int valid = random.below(experts);
  const std::array ids = {
      -1, -1, -2, INT_MIN, experts + 1, experts + 2, INT_MAX, valid + 65536, valid - 65536, -1 - valid};
  return ids.at(random.below(ids.size()));
}

std::vector<int32_t> draw_ids(const AlignShape& shape, AlignIds pattern, Random& random) {
  const int experts = shape.experts;
  const int favourite = random.below(experts);
  const auto draw = [&](int route) {
    switch (pattern) {
      case AlignIds::skewed:
        return (favourite + random.below(1 + random.below(1 + random.below(experts)))) % experts;
      case AlignIds::one:
        return favourite;
      case AlignIds::last:
        return random.below(4) == 0 ? random.below(experts)
                                    : experts - 1 - random.below(std::min(experts, 3));
      case AlignIds::full:
        return (favourite + route / shape.block) % experts;
      case AlignIds::remote:
        return route == 0 || random.below(3) == 0 ? -1 : random.below(experts);
      case AlignIds::absent:
        return -1;
      case AlignIds::ragged:
        return (favourite + (route < shape.bins() ? route : (route - shape.bins()) / shape.block)) %
               shape.bins();
      case AlignIds::extra:
        return route == 0 || random.below(4) == 0 ? experts : random.below(experts);
      case AlignIds::invalid:
        return random.below(3) == 0 ? invalid_id(experts, random) : random.below(shape.bins());
      case AlignIds::none:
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
  AlignTrial(const AlignShape& shape, AlignIds pattern, bool endurance, uint64_t seed) : m_shape(shape) {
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

  std::vector<NamedTensor> right_answer(size_t set, reference::Rounding rounding) override {
    const auto [sorted_ids, expert_ids] =
        reference::align(m_shape, input_sets[set][0].as<int32_t>(), rounding.dialect);
    std::vector<int32_t> bins;
    for (const int32_t expert : expert_ids) bins.insert(bins.end(), m_shape.block, expert);
    const auto integers = [](const char* name, const std::vector<int32_t>& values) {
      return named_tensor(name, DType::int32, {std::ssize(values)}, values);
    };
    return {integers("sorted_ids", sorted_ids), integers("expert_ids", expert_ids), integers("bins", bins),
            integers("routes", {m_shape.routes()}),
            integers("marks_tail", {rounding.dialect == reference::Dialect::vllm ? 1 : 0})};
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

}  // namespace

Case align_case(const AlignSpec& spec, Level level, Reach reach) {
  const AlignShape shape{spec.T, spec.k, spec.E, spec.B};
  Json described = shape;
  const bool valid =
      contains(std::array{AlignIds::uniform, AlignIds::skewed, AlignIds::one, AlignIds::last, AlignIds::full},
               spec.ids);
  described["valid_ids"] = valid;
  described["valid_or_remote_ids"] = valid || spec.ids == AlignIds::remote || spec.ids == AlignIds::absent;
  return {.op = kAlignOp,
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
  const AlignSpec spec{.E = p.integer("E", 1, kMostCaseExperts),
                       .T = p.integer("T", 0, kMostCaseTokens),
                       .k = p.integer("k", 1, 1024),
                       .B = p.integer("B", 1, 1024),
                       .ids = p.choice<AlignIds>("ids"),
                       .calls = parse_calls(p)};
  Parameters::require_at_most("T*k", 1.0 * spec.T * spec.k, 1 << 25);
  return align_case(spec, Level::standard);
}

}  // namespace fmoe
