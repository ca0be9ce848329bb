#pragma once

// The two projections around latent experts. Each only moves values and changes their signs, so it is exact
// in any arithmetic, and the experts' bounds pass through it unchanged.

#include "reference/block_bounds.hpp"

namespace fmoe {

class LatentSpace {
 public:
  // For a layer without latent experts, it changes nothing. The latent width is at most the hidden one.
  LatentSpace(const MoeLayer& layer, uint64_t seed);

  std::vector<float> matrix_in() const;   // [latent, H]
  std::vector<float> matrix_out() const;  // [H, latent]

  std::vector<float> project_in(const std::vector<float>& x) const;
  void project_out(reference::Contribution& contribution) const;

 private:
  std::vector<float> spread(const std::vector<float>& values, bool with_signs) const;

  size_t m_hidden;
  // Inputs keep their places, since a quantiser's blocks must hold the values that were drawn for them.
  std::vector<float> m_signs_in;
  std::vector<float> m_signs_out;
  std::vector<size_t> m_places_out;
};

}  // namespace fmoe
