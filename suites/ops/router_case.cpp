#include "suites/ops/router_case.hpp"

#include <cmath>
#include <mutex>
#include <numeric>
#include <set>

#include <fmt/format.h>

#include "core/hash.hpp"
#include "reference/router.hpp"
#include "suites/ops/batch_rows.hpp"

namespace fmoe {

FMOE_DEFINE_JSON(RouterShape, kind, tokens, top_k, experts, renormalize, groups, top_groups, scale,
                 vocabulary, padded)

namespace {

// Input sets take these in turn.
enum class Logits { normal, ties, wide, offset };
constexpr int kLogitKinds = 4;

bool takes_bias(const RouterShape& shape) {
  return shape.kind == RouterKind::grouped_sigmoid || shape.kind == RouterKind::deepseek_v4;
}

std::vector<float> draw_logits(const RouterShape& shape, Logits kind, Random& random) {
  // A softmax ignores a shift, and overflows on one unless it subtracts its maximum. The others would
  // saturate.
  const float shift = is_softmax(shape.kind) ? 200 : 8;
  std::vector<float> logits;
  for (int token = 0; token < shape.tokens; ++token) {
    const float offset = kind == Logits::offset ? random.sign() * shift : 0;
    // With no level above zero, +0 and -0 compete for the top.
    const int highest_level = token % 3;
    for (int expert = 0; expert < shape.experts; ++expert) {
      if (kind == Logits::ties) {
        const auto level = static_cast<float>(random.between(-2, highest_level));
        logits.push_back(level == 0 ? std::copysign(0.0F, random.sign()) : level);
      } else {
        logits.push_back(offset + random.bell() * (kind == Logits::wide ? 12.0F : 1.5F));
      }
    }
  }
  return logits;
}

std::vector<int32_t> draw_table(const RouterShape& shape, Random& random) {
  std::vector<int32_t> experts(shape.experts);
  std::iota(experts.begin(), experts.end(), 0);
  std::vector<int32_t> table;
  for (int row = 0; row < shape.vocabulary; ++row) {
    random.shuffle(std::span(experts));
    table.insert(table.end(), experts.begin(), experts.begin() + shape.top_k);
  }
  return table;
}

std::vector<TensorSpec> input_specs(const RouterShape& shape) {
  std::vector<TensorSpec> specs = {{"logits", DType::float32, {shape.tokens, shape.experts}}};
  if (takes_bias(shape)) specs.push_back({"bias", DType::float32, {shape.experts}});
  if (shape.kind == RouterKind::gemma4) specs.push_back({"expert_scale", DType::float32, {shape.experts}});
  if (shape.kind == RouterKind::deepseek_v4_hash) {
    specs.push_back({"token_ids", DType::int32, {shape.tokens}});
    specs.push_back({"table", DType::int32, {shape.vocabulary, shape.top_k}});
  }
  if (shape.padded) specs.push_back({"real_tokens", DType::int32, {1}});
  return specs;
}

class RouterTrial final : public Trial {
 public:
  RouterTrial(const RouterShape& shape, bool nonfinite, uint64_t seed)
      : m_shape(shape), m_nonfinite(nonfinite), m_random(seed) {
    for (int set = 0; set < kLogitKinds; ++set) draw_set(static_cast<Logits>(set));
  }

  std::optional<std::string> judge(size_t set, const Tensors& outputs,
                                   reference::Rounding rounding) override {
    // Judging a long batch costs more than running it, and most calls repeat an earlier answer to the byte.
    std::tuple answer(set, rounding, bytes_of(outputs[0]), bytes_of(outputs[1]));
    std::unique_lock lock(m_mutex);
    if (m_right_answers.contains(answer)) return std::nullopt;
    lock.unlock();
    auto problem = reference::judge_routing(m_shape, m_inputs[set], outputs[0].as<float>(),
                                            outputs[1].as<int32_t>(), rounding);
    lock.lock();
    if (!problem) m_right_answers.insert(std::move(answer));
    return problem;
  }

  ErrorMap locate(size_t set, const Tensors& outputs, reference::Rounding rounding) override {
    std::vector<bool> wrong;
    reference::judge_routing(m_shape, m_inputs[set], outputs[0].as<float>(), outputs[1].as<int32_t>(),
                             rounding, &wrong);
    return draw_errors({"routes", "token", "route", 0, static_cast<size_t>(m_shape.top_k)}, wrong);
  }

  std::vector<NamedTensor> right_answer(size_t set, reference::Rounding rounding) override {
    const reference::RightRouting right = reference::right_routing(m_shape, m_inputs[set], rounding);
    const int64_t tokens = m_shape.tokens;
    return {named_tensor("ids", DType::int32, {tokens, m_shape.top_k}, right.ids),
            named_tensor("weights", DType::float32, {tokens, m_shape.top_k, 2}, right.weights),
            named_tensor("eligible", DType::uint8, {tokens, m_shape.experts + 1}, right.eligible)};
  }

 private:
  static std::string bytes_of(const Buffer& buffer) {
    return {buffer.as<char>().begin(), buffer.as<char>().end()};
  }

  template <typename T>
  std::span<const T> keep(const std::vector<T>& values) {
    return input_sets.back().emplace_back(Buffer::of(values)).template as<const T>();
  }

  template <typename Draw>
  auto keep_drawn(int count, Draw draw) {
    std::vector<decltype(draw())> values(count);
    std::ranges::generate(values, draw);
    return keep(values);
  }

  // In the order of input_specs.
  void draw_set(Logits kind) {
    input_sets.emplace_back();
    reference::RouterInputs& in = m_inputs.emplace_back();
    std::vector<float> logits = draw_logits(m_shape, kind, m_random);
    if (m_nonfinite) {
      const size_t experts = m_shape.experts;
      for (const int token : draw_nonfinite_tokens(m_shape.tokens, input_sets.size() - 1, m_random))
        make_nonfinite(std::span(logits).subspan(token * experts, experts), m_random);
    }
    in.logits = keep(logits);
    if (takes_bias(m_shape)) {
      // Where every biased score is negative, a router that masks with 0 and not -inf goes wrong.
      const float centre = kind == Logits::offset ? -5 : 0;
      in.bias = keep_drawn(m_shape.experts,
                           [&] { return centre + (kind == Logits::ties ? 0 : 0.2F * m_random.bell()); });
    }
    if (m_shape.kind == RouterKind::gemma4) {
      in.expert_scale = keep_drawn(m_shape.experts, [&] { return 0.5F + m_random.uniform(); });
    }
    if (m_shape.kind == RouterKind::deepseek_v4_hash) {
      in.token_ids = keep_drawn(m_shape.tokens, [&] { return m_random.below(m_shape.vocabulary); });
      in.table = keep(draw_table(m_shape, m_random));
    }
    in.real_tokens = m_shape.tokens;
    if (m_shape.padded) {
      const std::array counts = {std::max(m_shape.tokens - 1, 0), m_shape.tokens / 2, m_shape.tokens, 0};
      in.real_tokens = keep(std::vector{counts.at(static_cast<size_t>(kind))})[0];
    }
  }

  RouterShape m_shape;
  bool m_nonfinite;
  Random m_random;
  std::vector<reference::RouterInputs> m_inputs;
  std::mutex m_mutex;
  std::set<std::tuple<size_t, reference::Rounding, std::string, std::string>> m_right_answers;
};

// "groups=4of8" keeps the best four of eight.
void parse_groups(const Parameters& p, RouterShape& shape) {
  const std::string& text = p.text("groups");
  const int64_t kept = leading_integer(text).value_or(0);
  const int64_t groups = leading_integer(text.substr(text.find('f') + 1)).value_or(0);
  p.require(text == fmt::format("{}of{}", kept, groups) && kept >= 1 && kept <= groups, "groups",
            "must say how many are kept of how many, such as 4of8");
  p.require(shape.experts % groups == 0 && (groups == 1 || groups < shape.experts), "groups",
            "must divide E, with at least two experts in each");
  p.require(shape.experts / groups * kept >= shape.top_k, "groups", "must keep at least k experts");
  shape.groups = static_cast<int>(groups);
  shape.top_groups = static_cast<int>(kept);
}

}  // namespace

Case router_case(const RouterShape& shape, Level level, RouterInputOptions options) {
  std::string parameters =
      fmt::format("kind={},E={},T={},k={}", name_of(shape.kind), shape.experts, shape.tokens, shape.top_k);
  if (shape.groups > 1) parameters += fmt::format(",groups={}of{}", shape.top_groups, shape.groups);
  if (shape.scale != 1) parameters += fmt::format(",scale={}", shape.scale);
  if (!shape.renormalize) parameters += ",renormalize=no";
  if (shape.padded) parameters += ",padded=yes";
  if (shape.vocabulary > 0 && shape.vocabulary != kUsualVocabulary)
    parameters += fmt::format(",vocabulary={}", shape.vocabulary);
  if (options.nonfinite) parameters += ",values=nonfinite";
  return {.op = kRouterOp,
          .parameters = parameters + print_calls(options.calls),
          .level = level,
          .calls = options.calls,
          .shape = shape,
          .signature = {.inputs = input_specs(shape),
                        .outputs = {{"weights", DType::float32, {shape.tokens, shape.top_k}},
                                    {"ids", DType::int32, {shape.tokens, shape.top_k}}}},
          .prepare = [=](uint64_t seed, const std::string& name) {
            return std::make_unique<RouterTrial>(shape, options.nonfinite, derive_seed(seed, name));
          }};
}

Case parse_router(const std::string& parameters) {
  using enum RouterKind;
  const Parameters p(parameters, {"kind", "E", "T", "k", "groups", "scale", "renormalize", "padded",
                                  "vocabulary", "values", "calls"});
  RouterShape shape{.kind = p.choice<RouterKind>("kind"),
                    .tokens = p.integer("T", 0, kMostCaseTokens),
                    .top_k = p.integer("k", 1, 1024),
                    .experts = p.integer("E", 1, kMostCaseExperts),
                    .renormalize = !p.is_set("renormalize", "no"),
                    .padded = p.is_set("padded", "yes")};
  p.require(shape.top_k <= shape.experts, "k", "must be at most E");
  Parameters::require_at_most("T*max(E,64)", 1.0 * shape.tokens * std::max(shape.experts, 64), 1 << 27);
  const auto only_if = [&](bool is_taken, const char* name) {
    p.require(is_taken || !p.has(name), name, "is not for kind=" + name_of(shape.kind));
    return p.has(name);
  };
  const bool grouped = shape.kind == grouped_sigmoid || shape.kind == grouped_max;
  only_if(grouped || shape.kind == softmax, "renormalize");
  if (only_if(grouped, "groups")) parse_groups(p, shape);
  if (only_if(!is_softmax(shape.kind), "scale")) shape.scale = p.number("scale", 0.001F, 65536);
  if (shape.kind == deepseek_v4_hash) shape.vocabulary = kUsualVocabulary;
  if (only_if(shape.kind == deepseek_v4_hash, "vocabulary"))
    shape.vocabulary = p.integer("vocabulary", 1, 1 << 18);
  return router_case(shape, Level::standard, {p.is_set("values", "nonfinite"), parse_calls(p)});
}

}  // namespace fmoe
