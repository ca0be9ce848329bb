#include "suites/layer/latent_space.hpp"

#include <numeric>

#include "core/random.hpp"

namespace fmoe {

LatentSpace::LatentSpace(const MoeLayer& layer, uint64_t seed)
    : m_hidden(layer.hidden), m_places_out(m_hidden) {
  Random random(seed);
  std::iota(m_places_out.begin(), m_places_out.end(), 0);
  random.shuffle(std::span(m_places_out));
  m_places_out.resize(layer.latent);
  for (int i = 0; i < layer.latent; ++i) {
    m_signs_in.push_back(random.sign());
    m_signs_out.push_back(random.sign());
  }
}

std::vector<float> LatentSpace::matrix_in() const {
  std::vector<float> matrix(m_signs_in.size() * m_hidden);
  for (size_t i = 0; i < m_signs_in.size(); ++i) matrix[i * m_hidden + i] = m_signs_in[i];
  return matrix;
}

std::vector<float> LatentSpace::matrix_out() const {
  const size_t width = m_signs_out.size();
  std::vector<float> matrix(m_hidden * width);
  for (size_t i = 0; i < width; ++i) matrix[m_places_out[i] * width + i] = m_signs_out[i];
  return matrix;
}

std::vector<float> LatentSpace::project_in(const std::vector<float>& x) const {
  if (m_signs_in.empty()) return x;
  std::vector<float> latent = m_signs_in;
  for (size_t i = 0; i < latent.size(); ++i) latent[i] *= x[i];
  return latent;
}

void LatentSpace::project_out(reference::Contribution& contribution) const {
  if (m_signs_out.empty()) return;
  contribution.centre = spread(contribution.centre, true);
  for (reference::Straying& straying : contribution.straying)
    straying.variance = spread(straying.variance, false);
}

std::vector<float> LatentSpace::spread(const std::vector<float>& values, bool with_signs) const {
  std::vector<float> hidden(m_hidden);
  for (size_t i = 0; i < values.size(); ++i)
    hidden[m_places_out[i]] = values[i] * (with_signs ? m_signs_out[i] : 1);
  return hidden;
}

}  // namespace fmoe
