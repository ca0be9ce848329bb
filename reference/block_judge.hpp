#pragma once

#include <optional>
#include <string>

#include "reference/block_bounds.hpp"

namespace fmoe::reference {

// Judges one token's output of a whole block in three ways, each of which sees faults that the others would
// let pass: every value, the share of each expert in it, and the size of what is left.
class RowJudge {
 public:
  // `contributions` must outlive the judge.
  RowJudge(const MoeLayer& layer, std::span<const Contribution> contributions, InputType inputs);

  // Nothing when the row is right; else what differed.
  std::optional<std::string> operator()(std::span<const float> row) const;

  // The three bounds as data, for a script that has none of our references.
  struct Bounds {
    std::vector<float> centre;
    std::vector<float> radius;
    std::vector<float> share_tolerances;  // Of the whole, and then of each contribution.
    float remainder = 0;
  };
  Bounds bounds() const;

 private:
  // A direction in which a wrong weight or scale would move the row.
  struct Direction {
    std::span<const float> values;
    double energy = 0;
    double tolerance = 0;  // Of the row's share of it, which should be one.
  };

  void bound_values(double rescaling, double least_step);
  void bound_shares(double rescaling);
  void bound_remainder(double rescaling);
  Direction direction(std::span<const float> values, double systematic, double slope_variance) const;

  std::span<const Contribution> m_contributions;
  size_t m_type;
  std::vector<float> m_centre;
  std::vector<float> m_variance;
  std::vector<float> m_radius;
  std::vector<Direction> m_experts;
  double m_whole_tolerance = 0;
  double m_largest_remainder = 0;
};

}  // namespace fmoe::reference
