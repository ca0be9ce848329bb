#include "suites/layer/block_trial.hpp"

#include <cmath>
#include <cstring>
#include <system_error>

#include <fmt/format.h>

#include "core/hash.hpp"
#include "core/parallel.hpp"
#include "core/text.hpp"
#include "formats/codes.hpp"
#include "reference/bf16.hpp"

namespace fmoe {
namespace {

std::shared_ptr<fs::path> temporary_folder(const fs::path& parent) {
  std::string name = parent / "layer-XXXXXX";
  if (mkdtemp(name.data()) == nullptr)
    throw std::system_error(errno, std::generic_category(), "cannot write " + parent.string());
  return {new fs::path(fs::absolute(name)), [](const fs::path* folder) {
            std::error_code ignored;
            fs::remove_all(*folder, ignored);
            delete folder;
          }};
}

}  // namespace

void decode_hidden(const MoeLayer& layer, std::span<const uint16_t> bits, std::span<float> values) {
  if (layer.dtype == "float16") {
    std::ranges::transform(bits, values.begin(),
                           [](uint16_t one) { return static_cast<float>(decode_fp16(one)); });
  } else {
    std::ranges::transform(bits, values.begin(),
                           [](uint16_t one) { return static_cast<float>(reference::decode_bf16(one)); });
  }
}

BlockTrial::BlockTrial(const Model& model, uint64_t seed, const fs::path& parent, WeightPattern pattern)
    : m_layer(model.layer), m_pool(draw_token_pool(m_layer, derive_seed(seed, "tokens"))) {
  if (!m_pool.reaches_every_expert) {
    throw std::runtime_error(
        fmt::format("a hidden size of {} has no room for tokens that reach all {} experts", m_layer.hidden,
                    m_layer.experts));
  }
  m_folder = temporary_folder(parent);
  m_contributions = write_checkpoint(model, m_pool, seed, pattern, *m_folder, m_writer);
  for (const InputType inputs : reference::kInputTypes) {
    for (const auto& parts : m_contributions) m_judges[inputs].emplace_back(m_layer, parts, inputs);
  }
}

Buffer BlockTrial::encoded_pool() const {
  std::vector<float> values;
  for (const PoolToken& token : m_pool.tokens) values.insert(values.end(), token.x.begin(), token.x.end());
  const size_t real = values.size();
  const size_t hidden = m_layer.hidden;
  values.resize(real + 2 * hidden);
  Buffer pool = encode_hidden(m_layer, values);
  const std::span padding = pool.as<uint16_t>().subspan(real);
  constexpr uint16_t kNan = 0x7FFF;  // In both types.
  const uint16_t infinity = m_layer.dtype == "float16" ? 0x7C00 : 0x7F80;
  for (size_t h = 0; h < hidden; ++h) {
    padding[h] = kNan;
    padding[hidden + h] = infinity | (h % 3 == 0 ? 0x8000 : 0);
  }
  return pool;
}

std::vector<float> BlockTrial::decode(const Buffer& output) const {
  std::vector<float> values(output.size() / sizeof(uint16_t));
  decode_hidden(m_layer, output.as<uint16_t>(), values);
  return values;
}

std::optional<WrongRows> BlockTrial::judge(std::span<const int32_t> rows, const Buffer& output,
                                           std::span<const float> others, InputType inputs) const {
  const size_t hidden = m_layer.hidden;
  if (output.size() != rows.size() * hidden * sizeof(uint16_t))
    return WrongRows{
        fmt::format("its output has {} bytes for {}", output.size(), count_of(rows.size(), "token"))};
  std::vector<std::vector<size_t>> rows_of_token(m_pool.tokens.size());
  for (size_t row = 0; row < rows.size(); ++row) {
    if (const size_t token = rows[row]; token < rows_of_token.size()) rows_of_token[token].push_back(row);
  }
  // Judging a value takes about as long as this many simple operations.
  constexpr size_t kOperationsForValue = 32;
  const size_t threads =
      threads_for(std::min(rows.size(), 2 * rows_of_token.size()) * hidden * kOperationsForValue);
  std::vector<std::optional<std::string>> problems(rows.size());
  parallel_for(rows_of_token.size(), threads, [&](size_t token) {
    // A long batch repeats each token many times, and nearly always with the same bits.
    const uint16_t* last_right = nullptr;
    std::vector<float> values(hidden);
    for (const size_t row : rows_of_token[token]) {
      const std::span<const uint16_t> bits = output.as<uint16_t>().subspan(row * hidden, hidden);
      if (last_right != nullptr && std::memcmp(bits.data(), last_right, bits.size_bytes()) == 0) continue;
      decode_hidden(m_layer, bits, values);
      for (size_t h = 0; h < hidden && !others.empty(); ++h) values[h] += others[token * hidden + h];
      problems[row] = m_judges.at(inputs)[token](values);
      if (!problems[row]) last_right = bits.data();
    }
  });
  std::vector<bool> wrong(rows.size());
  std::string first;
  for (size_t row = 0; row < rows.size(); ++row) {
    const std::optional<std::string>& problem = problems[row];
    wrong[row] = problem.has_value();
    if (problem && first.empty()) first = fmt::format("token {}: {}", row, *problem);
  }
  if (first.empty()) return std::nullopt;
  return WrongRows{fmt::format("{} of {} wrong; {}", std::ranges::count(wrong, true),
                               count_of(rows.size(), "token"), first),
                   draw_errors({"y", "token", "row", 0, 1}, wrong)};
}

bool BlockTrial::sees_a_lost_route(std::span<const float> pool_output, InputType inputs) const {
  const reference::WeightedRoute lightest =
      std::ranges::min(m_pool.tokens[0].routes, {}, &reference::WeightedRoute::weight);
  const auto lost = std::ranges::find(m_contributions[0], lightest.expert, &reference::Contribution::expert);
  std::vector<float> spoiled(m_layer.hidden);
  for (size_t h = 0; h < spoiled.size(); ++h) spoiled[h] = pool_output[h] - lost->centre[h];
  return m_judges.at(inputs)[0](spoiled).has_value();
}

}  // namespace fmoe
