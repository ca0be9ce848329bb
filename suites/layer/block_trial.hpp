#pragma once

#include "reference/block_judge.hpp"
#include "spec/error_map.hpp"
#include "suites/layer/checkpoint.hpp"

namespace fmoe {

struct WrongRows {
  std::string detail;
  ErrorMap where;
};

class GradientTrial;

// From the model's type, bf16 or fp16.
void decode_hidden(const MoeLayer& layer, std::span<const uint16_t> bits, std::span<float> values);

// One model's checkpoint, tokens and judge, shared by every back end, rank and device.
class BlockTrial {
 public:
  // Writes the checkpoint in a new folder under `parent`. Throws std::runtime_error with what it lacks.
  BlockTrial(const Model& model, uint64_t seed, const fs::path& parent,
             WeightPattern pattern = WeightPattern::distinct);

  const MoeLayer& layer() const { return m_layer; }
  const fs::path& folder() const { return *m_folder; }
  size_t checkpoint_bytes() const { return m_writer.bytes(); }
  int pool_size() const { return static_cast<int>(m_pool.tokens.size()); }
  // One scale for a whole batch would rightly be ruined by an infinity in any row.
  bool takes_infinity() const { return m_pool.largest_input == 0; }
  // The pool, then a row of NaN and a row of infinities.
  Buffer encoded_pool() const;
  std::vector<float> decode(const Buffer& output) const;

  // `rows` says which token of the pool each row of `output` is for. `others` holds, for each token of the
  // pool, what the other ranks add; it is empty when there are none.
  std::optional<WrongRows> judge(std::span<const int32_t> rows, const Buffer& output,
                                 std::span<const float> others, InputType inputs) const;

  // Whether that bound refuses a right output of the whole pool once one token has lost its lightest route.
  bool sees_a_lost_route(std::span<const float> pool_output, InputType inputs) const;

  // For each token of the pool.
  const std::vector<PoolToken>& tokens() const { return m_pool.tokens; }
  const std::vector<std::vector<reference::Contribution>>& contributions() const { return m_contributions; }
  const std::vector<reference::RowJudge>& judges(InputType inputs) const { return m_judges.at(inputs); }

  std::shared_ptr<const GradientTrial> gradients;  // Only for a layout that trains.

 private:
  MoeLayer m_layer;
  TokenPool m_pool;
  std::shared_ptr<fs::path> m_folder;  // Its deleter removes the folder.
  SafetensorsWriter m_writer;
  std::vector<std::vector<reference::Contribution>> m_contributions;
  std::map<InputType, std::vector<reference::RowJudge>> m_judges;
};

}  // namespace fmoe
