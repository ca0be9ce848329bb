#include <mutex>
#include <numeric>

#include <fmt/format.h>

#include "core/hash.hpp"
#include "core/random.hpp"
#include "kernels/lora.hpp"
#include "reference/lora.hpp"
#include "suites/ops/lora_data.hpp"
#include "suites/suite.hpp"

namespace fmoe {

FMOE_DEFINE_JSON(LoraShape, experts, rank, inputs, outputs, tokens, padded_rows, scale, padded, host_splits)

namespace {

constexpr const char* kLoraOp = "grouped_lora";

struct LoraSpec {
  int E, T, r, K, N;  // As in case ids.
  Splits rows = Splits::uniform;
  bool host = false;
  PaddedSide padded = PaddedSide::none;
  int multiple = 16;  // Of each padded split.
  float scale = 2;
  int calls = 0;
  bool fresh = false;

  // The size of the padded tensors follows from these, so no seed may change them.
  std::vector<int32_t> real_splits() const { return draw_splits(E, T, rows, 0); }

  std::vector<int32_t> with_padding(std::vector<int32_t> splits) const {
    for (int32_t& split : splits)
      split = padded == PaddedSide::none ? split : ceil_div(split, multiple) * multiple;
    return splits;
  }

  LoraShape shape() const {
    const std::vector<int32_t> splits = with_padding(real_splits());
    return {E, r, K, N, T, std::reduce(splits.begin(), splits.end()), scale, padded, host};
  }
};

class LoraTrial final : public Trial {
 public:
  LoraTrial(const LoraSpec& spec, uint64_t seed) : m_shape(spec.shape()) {
    Random random(seed);
    std::vector<int32_t> real = spec.real_splits();
    const auto add_set = [&](LoraData data, Tensors set) {
      set.push_back(Buffer::of(spec.with_padding(real)));
      if (spec.padded != PaddedSide::none) set.push_back(Buffer::of(real));
      input_sets.push_back(std::move(set));
      m_data.push_back(data);
      // Each expert takes its neighbour's rows. A graph keeps the host's splits, so those stay.
      if (!spec.host) std::rotate(real.begin(), real.begin() + 1, real.end());
    };
    Tensors inputs;
    for (const LoraData data : {LoraData::exact, LoraData::mixed, LoraData::dense}) {
      inputs = draw_lora_inputs(m_shape, data, random.next());
      add_set(data, inputs);
    }
    if (spec.calls == 0) return;
    // The splits change alone, then with each input, which catches whatever is cached on the others.
    add_set(LoraData::dense, inputs);
    const Tensors others = draw_lora_inputs(m_shape, LoraData::dense, random.next());
    for (size_t input = 0; input < inputs.size(); ++input) {
      inputs[input] = others[input];
      add_set(LoraData::dense, inputs);
    }
  }

  std::optional<std::string> judge(size_t set, const Tensors& outputs,
                                   reference::Rounding rounding) override {
    const auto problem = compare(set, outputs, rounding, nullptr);
    return problem ? std::optional(fmt::format("{} ({} data)", *problem, name_of(m_data[set])))
                   : std::nullopt;
  }

  void expect(reference::Rounding rounding) override {
    for (size_t set = 0; set < input_sets.size(); ++set) allowed(set, rounding);
  }

  ErrorMap locate(size_t set, const Tensors& outputs, reference::Rounding rounding) override {
    ErrorMap where;
    compare(set, outputs, rounding, &where);
    return where;
  }

  std::vector<NamedTensor> right_answer(size_t set, reference::Rounding rounding) override {
    const std::array names = {"0.y", "1.dx", "2.da", "3.db"};
    std::vector<NamedTensor> answer;
    for (const std::vector<reference::Allowed>& bounds : allowed(set, rounding))
      answer.push_back(
          named_tensor(names.at(answer.size()), DType::float32, {std::ssize(bounds), 2}, bounds));
    return answer;
  }

 private:
  using Bounds = reference::LoraOutputs<reference::Allowed>;

  static uint16_t* values(const Buffer& buffer) { return buffer.as<uint16_t>().data(); }

  LoraBuffers inputs(size_t set) const {
    const Tensors& in = input_sets[set];
    return {in[4].as<int32_t>().data(),
            in.back().as<int32_t>().data(),
            values(in[0]),
            values(in[1]),
            values(in[2]),
            values(in[3])};
  }

  std::optional<std::string> compare(size_t set, const Tensors& outputs, reference::Rounding rounding,
                                     ErrorMap* where) {
    LoraBuffers buffers = inputs(set);
    buffers.y = values(outputs[0]);
    buffers.dx = values(outputs[1]);
    buffers.da = values(outputs[2]);
    buffers.db = values(outputs[3]);
    return reference::judge_lora(m_shape, allowed(set, rounding), buffers, where);
  }

  const Bounds& allowed(size_t set, reference::Rounding rounding) {
    const std::lock_guard lock(m_mutex);
    const auto key = std::pair(set, rounding);
    if (!m_allowed.contains(key))
      m_allowed.emplace(key, reference::allowed_lora(m_shape, inputs(set), rounding));
    return m_allowed.at(key);
  }

  LoraShape m_shape;
  std::vector<LoraData> m_data;
  std::mutex m_mutex;
  std::map<std::pair<size_t, reference::Rounding>, Bounds> m_allowed;
};

Case lora_case(const LoraSpec& s, Level level, Reach reach) {
  const LoraShape shape = s.shape();
  std::string parameters = fmt::format("E={},T={},r={},K={},N={},scale={},rows={},splits={}", s.E, s.T, s.r,
                                       s.K, s.N, s.scale, name_of(s.rows), s.host ? "host" : "device");
  if (s.padded != PaddedSide::none)
    parameters += fmt::format(",padded={},to={}", name_of(s.padded), s.multiple);
  parameters += print_calls(s.calls);
  const auto tensor = [](const char* name, std::vector<int64_t> extents) {
    return TensorSpec{name, DType::bfloat16, std::move(extents)};
  };
  Signature signature{
      .inputs = {tensor("x", {shape.input_rows(), s.K}),
                 tensor("a", {s.E, s.r, s.K}),
                 tensor("b", {s.E, s.N, s.r}),
                 tensor("dy", {shape.output_rows(), s.N}),
                 {"splits", DType::int32, {s.E}, s.host}},
      .outputs = {tensor("y", {shape.output_rows(), s.N}), tensor("dx", {shape.input_rows(), s.K}),
                  tensor("da", {s.E, s.r, s.K}), tensor("db", {s.E, s.N, s.r})}};
  if (s.padded != PaddedSide::none) signature.inputs.push_back({"real_splits", DType::int32, {s.E}, s.host});
  return {.op = kLoraOp,
          .parameters = parameters,
          .level = level,
          .reach = reach,
          .calls = s.calls,
          .fresh_processes = s.fresh,
          .shape = shape,
          .signature = signature,
          .prepare = [s](uint64_t seed, const std::string& name) {
            return std::make_unique<LoraTrial>(s, derive_seed(seed, name));
          }};
}

Case parse_lora(const std::string& parameters) {
  const Parameters p(parameters,
                     {"E", "T", "r", "K", "N", "scale", "rows", "splits", "padded", "to", "calls"});
  LoraSpec s{.E = p.integer("E", 1, kMostCaseExperts),
             .T = p.integer("T", 0, kMostCaseTokens),
             .r = p.integer("r", 1, 1024),
             .K = p.integer("K", 1, 1 << 20),
             .N = p.integer("N", 1, 1 << 20),
             .rows = p.choice<Splits>("rows"),
             .host = p.text("splits") == "host",
             .padded = p.has("padded") ? p.choice<PaddedSide>("padded") : PaddedSide::none,
             .scale = p.number("scale", 0.001F, 65536),
             .calls = parse_calls(p)};
  p.require(s.host || p.text("splits") == "device", "splits", "must be host or device");
  p.require(s.rows != Splits::gaps || s.E > 1, "rows", "needs at least two experts");
  p.require(s.padded != PaddedSide::none || !p.has("to"), "to", "is only for padded=output or padded=input");
  if (s.padded != PaddedSide::none) s.multiple = p.integer("to", 1, 1024);
  const double width = std::max({s.K, s.N, s.r});
  Parameters::require_at_most("T, with its padding, times max(K,N,r)", width * s.shape().padded_rows,
                              1 << 27);
  Parameters::require_at_most("E*r*max(K,N,r)", width * s.E * s.r, 1 << 27);
  return lora_case(s, Level::standard, Reach::everywhere);
}

std::vector<Case> lora_cases(const std::vector<Model>&) {
  using enum Splits;
  using enum PaddedSide;
  std::vector<Case> all;
  const auto add = [&](Level level, std::initializer_list<LoraSpec> specs, Reach reach = Reach::everywhere) {
    for (const LoraSpec& spec : specs) all.push_back(lora_case(spec, level, reach));
  };
  add(Level::quick,
      {
          {.E = 4, .T = 20, .r = 8, .K = 40, .N = 24, .rows = gaps, .padded = output, .fresh = true},
          {.E = 2, .T = 21, .r = 16, .K = 16, .N = 72, .host = true, .padded = input, .scale = 0.75F},
      });
  // On Hopper, 12 and 72 reach kernels that the ranks above do not.
  for (const int rank : {4, 12, 32, 64, 72, 128}) {
    add(rank == 12 || rank == 72 ? Level::quick : Level::standard,
        {{.E = 2, .T = 19, .r = rank, .K = 40, .N = 16, .scale = 32.0F / rank}});
  }
  // Both sides of a tile, of a wave's rows, of a block's, and of a round of the gradients' waves.
  for (const int tokens : {1, 33, 64, 65, 129})
    add(Level::standard, {{.E = 2, .T = tokens, .r = 8, .K = 16, .N = 8, .rows = one}});
  // On Hopper, only a rank that is no multiple of 8 takes these splits to the narrow kernels.
  add(Level::standard,
      {
          {.E = 5, .T = 70, .r = 4, .K = 40, .N = 24, .rows = gaps, .host = true, .padded = input},
          {.E = 5, .T = 70, .r = 12, .K = 24, .N = 40, .rows = gaps, .padded = output},
          {.E = 3, .T = 140, .r = 4, .K = 16, .N = 16, .rows = skewed, .padded = input, .multiple = 128},
          {.E = 3, .T = 140, .r = 12, .K = 16, .N = 16, .rows = skewed, .host = true, .padded = output},
      },
      Reach::not_emulated);
  add(Level::standard,
      {
          {.E = 2, .T = 0, .r = 8, .K = 16, .N = 16},
          {.E = 2, .T = 0, .r = 8, .K = 16, .N = 16, .host = true, .padded = output},
          {.E = 5, .T = 30, .r = 8, .K = 16, .N = 16, .rows = gaps, .host = true, .scale = 1},
          {.E = 3, .T = 40, .r = 8, .K = 16, .N = 24, .rows = skewed, .padded = input, .multiple = 32},
          {.E = 3, .T = 9, .r = 8, .K = 8, .N = 16, .rows = gaps, .padded = input, .multiple = 128},
          {.E = 2, .T = 9, .r = 8, .K = 16, .N = 8, .host = true, .padded = output, .multiple = 128},
          {.E = 2, .T = 32, .r = 8, .K = 16, .N = 16, .rows = even, .padded = output},
          {.E = 1, .T = 5, .r = 8, .K = 520, .N = 584},
          {.E = 3, .T = 11, .r = 5, .K = 19, .N = 7, .padded = output, .multiple = 3, .scale = 0.3F},
          {.E = 1, .T = 3, .r = 4, .K = 8, .N = 8, .calls = kEnduranceCalls},
          {.E = 66, .T = 3, .r = 8, .K = 8, .N = 8, .rows = one},
      });
  add(Level::standard,
      {
          {.E = 4,
           .T = 90,
           .r = 16,
           .K = 64,
           .N = 96,
           .rows = gaps,
           .padded = output,
           .calls = kEnduranceCalls},
          {.E = 4,
           .T = 150,
           .r = 32,
           .K = 96,
           .N = 64,
           .rows = skewed,
           .host = true,
           .calls = kEnduranceCalls},
          {.E = 300, .T = 2000, .r = 8, .K = 64, .N = 32, .rows = skewed, .host = true, .padded = input},
          {.E = 1030, .T = 2000, .r = 8, .K = 32, .N = 64, .rows = skewed, .padded = output},
          {.E = 3, .T = 9000, .r = 16, .K = 64, .N = 64, .rows = skewed},
          {.E = 3, .T = 200, .r = 4, .K = 2880, .N = 1000, .rows = skewed, .scale = 8},
          {.E = 3, .T = 200, .r = 128, .K = 1000, .N = 2880, .rows = skewed, .scale = 0.25F},
      },
      Reach::not_emulated);
  // GPT-OSS-20B's two projections, with the adapter's default rank: 8 of its 32 experts, and then all.
  for (const int outputs : {5760, 2880}) {
    const PaddedSide side = outputs == 2880 ? input : output;
    add(Level::standard,
        {{.E = 8, .T = 300, .r = 32, .K = 2880, .N = outputs, .rows = skewed, .padded = side, .scale = 1}},
        Reach::gpu);
    add(Level::deep, {{.E = 32, .T = 4096, .r = 32, .K = 2880, .N = outputs, .rows = skewed, .scale = 1}},
        Reach::gpu);
  }
  return all;
}

// GPT-OSS-20B's down projection. A call is both passes.
std::vector<Benchmark> lora_benchmarks(const std::optional<Model>& model) {
  std::vector<Benchmark> all;
  if (model) return all;
  for (const auto& [tokens, rank] : {std::pair(1024, 32), {8192, 8}, {8192, 32}, {8192, 128}, {32768, 32}}) {
    const LoraSpec spec{.E = 32, .T = tokens, .r = rank, .K = 2880, .N = 2880, .scale = 1};
    const Case test = lora_case(spec, Level::deep, Reach::gpu);
    all.push_back({.test = test,
                   .tokens = tokens,
                   .routings = {Buffer::of(spec.real_splits())},
                   .copies = 4,
                   .bytes = 1.0 * test.signature.bytes(),
                   .operations = 6.0 * tokens * rank * (spec.K + spec.N)});
  }
  return all;
}

LoraBuffers lora_buffers(const Addresses& at) {
  const auto values = [&](const char* name) { return at.get<uint16_t>(name); };
  return {at.get<int32_t>("splits"),
          at.get<int32_t>("real_splits"),
          values("x"),
          values("a"),
          values("b"),
          values("dy"),
          values("y"),
          values("dx"),
          values("da"),
          values("db")};
}

reference::Rounding lora_rounding(const Json&) { return {.activations = reference::Point::rounded}; }

}  // namespace

Suite lora_suite() {
  return {.op = kLoraOp,
          .description =
              "Each expert's low-rank adapter, forward and backward. Each output has its own interval.",
          .cases = lora_cases,
          .parse = parse_lora,
          .paths = {own_path(kLoraOp, kLoraTuned, lora_buffers, lora_rounding),
                    own_path(kLoraOp, kLoraPortable, lora_buffers, lora_rounding)},
          .benchmarks = lora_benchmarks};
}

}  // namespace fmoe
