#pragma once

#include <optional>
#include <string>

#include "reference/block_gradients.hpp"

namespace fmoe::reference {

// Nothing when each of `values` is within the bound of `scale` times the right one; else what differed.
// `right` may go on past them.
std::optional<std::string> judge_row(const Uncertain& right, float scale, std::span<const float> values);

// Many gradients together show a wrong scale that the bound of each one would let through.
class ScaleJudge {
 public:
  // One gradient is `1 + excess` times its right size. `slack` bounds an error that others may share.
  void add(double excess, double variance, double slack = 0);

  // As judge_row takes them. `part` is what may have the wrong scale: the right row, or one term of it. Up to
  // `alike` values of a row may share an error.
  void add_row(const Uncertain& right, std::span<const float> part, float scale,
               std::span<const float> values, double alike);

  std::optional<std::string> judge() const;

 private:
  // Sums in which each gradient is weighed by the inverse of its variance.
  double m_weight = 0;
  double m_excess = 0;
  double m_slack = 0;
};

// How much of one token a batch holds.
struct TokenLoad {
  int rows = 0;     // Of those whose output's gradient is not zero.
  float scale = 0;  // The sum of their gradients, as a multiple of the token's own.
};

// Judges the gradient of one matrix or bias, for one batch. A bias is a matrix with one column.
class WeightGradientJudge {
 public:
  struct Subject {
    size_t rows = 0;
    size_t depth = 0;
    bool is_bias = false;
    bool sums_in_16_bits = false;  // The sum over the batch may round after each row.
  };

  // `terms` must outlive the judge. There is a load for each token.
  WeightGradientJudge(std::span<const GradientTerm> terms, std::span<const TokenLoad> loads,
                      const Subject& subject);

  bool is_zero() const { return m_terms.empty(); }

  // For the root of its sum of squares, which is all that is read of most matrices in most steps.
  std::optional<std::string> judge_norm(double norm) const;

  void add_norm(double norm, ScaleJudge& scale) const;

  // Each value, and then the size of the whole. `read` writes one row.
  std::optional<std::string> judge_values(
      const std::function<void(size_t row, std::span<float>)>& read) const;

 private:
  struct ScaledTerm {
    Uncertain left;
    const Uncertain* right;
  };

  void measure(double summing_error);

  Subject m_subject;
  std::vector<ScaledTerm> m_terms;
  double m_energy = 0;  // The right gradient's sum of squares.
  double m_variance = 0;
  double m_size_tolerance = 0;
  // Of its size as a multiple of the right one, as ScaleJudge takes them.
  double m_size_variance = 0;
  double m_size_slack = 0;
};

}  // namespace fmoe::reference
