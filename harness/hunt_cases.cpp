#include "harness/hunt_cases.hpp"

#include "core/hash.hpp"
#include "core/text.hpp"
#include "suites/catalog.hpp"

namespace fmoe {
namespace {

// A filter that leaves one episode in 300 is taken to leave none about once in 800 times.
constexpr int kMostEmptyEpisodes = 2000;

// The listed case if there is one, as for --case: it may draw its weights in another way.
Case listed_or_parsed(const std::string& op, const std::string& parameters) {
  Case parsed = suite_of(op).parse(parameters);
  for (const Case& listed : all_cases()) {
    if (listed.parameters == parsed.parameters && listed.op == op) return listed;
  }
  parsed.listed = false;
  return parsed;
}

// Whether the glob could match some id that starts so, where `start` reaches into the parameters.
bool could_match_from(const std::string& pattern, const std::string& start) {
  if (pattern.find_first_of("[\\") != std::string::npos) return true;
  // No parameter holds a slash, so the part that matches `start` has all of the pattern's.
  for (size_t length = pattern.rfind('/') + 1; length <= pattern.size(); ++length) {
    if (glob_match(pattern.substr(0, length), start)) return true;
  }
  return false;
}

// It spares most of what a filter leaves out the draws that would show it.
bool could_pass_filters(const Implementation& implementation, const RunOptions& options) {
  Random random(0);
  const std::string sample = draw_episode(implementation.op, Pace::emulated, random).front();
  return std::ranges::any_of(std::array{Mode::eager, Mode::replay}, [&](Mode mode) {
    const std::string start =
        CaseId{implementation.op, implementation.name, mode, sample.substr(0, sample.find('=') + 1)}.text();
    const auto could_match = [&](const std::string& pattern) { return could_match_from(pattern, start); };
    const auto skips_all = [&](const std::string& pattern) {
      return pattern.ends_with('*') && glob_match(pattern, start);
    };
    return (options.only.empty() || std::ranges::any_of(options.only, could_match)) &&
           std::ranges::none_of(options.skip, skips_all);
  });
}

}  // namespace

HuntCases::HuntCases(std::vector<Implementation> implementations, Pace pace, const RunOptions& options)
    : m_implementations(std::move(implementations)),
      m_pace(pace),
      m_options(options),
      m_random(derive_seed(options.seed, "hunt")) {
  std::erase_if(m_implementations, [&](const Implementation& implementation) {
    // The same for every seed, so that a filter is never an error by luck.
    Random random(0);
    return !could_pass_filters(implementation, options) || episode_for(implementation, random).empty();
  });
}

std::optional<Case> HuntCases::next() {
  while (m_episode.empty()) {
    if (m_implementations.empty() || m_options.hunt.value_or(HuntBudget{}).is_interrupted())
      return std::nullopt;
    if (m_waiting_ops.empty()) {
      for (const Implementation& implementation : m_implementations)
        add_once(m_waiting_ops, implementation.op);
      m_random.shuffle(std::span(m_waiting_ops));
    }
    std::vector<Implementation> of_op;
    std::ranges::copy_if(m_implementations, std::back_inserter(of_op),
                         [&](const Implementation& one) { return one.op == m_waiting_ops.back(); });
    m_waiting_ops.pop_back();
    if (of_op.empty()) continue;
    // An engine's entry points each take their own kinds of case, so the episode is drawn to suit one.
    const Implementation& aim = of_op[m_random.below(static_cast<int>(of_op.size()))];
    std::ranges::move(episode_for(aim, m_random), std::back_inserter(m_episode));
  }
  Case test = std::move(m_episode.front());
  m_episode.pop_front();
  return test;
}

std::vector<Job> HuntCases::jobs_of(const Case& test) const {
  std::vector<Job> jobs;
  for (const Implementation& implementation : m_implementations) {
    if (!is_case_for(implementation, test)) continue;
    for (const Mode mode : {Mode::eager, Mode::replay}) {
      if (passes_filters(test.id(implementation.name, mode), m_options))
        jobs.push_back({&test, 0, implementation, mode});
    }
  }
  return jobs;
}

void HuntCases::retire(const std::string& implementation_key) {
  std::erase_if(m_implementations,
                [&](const Implementation& one) { return one.key() == implementation_key; });
}

Pace HuntCases::pace_of(const std::string& op) const {
  return suite_of(op).has_device_code ? m_pace : Pace::native;
}

bool HuntCases::filters_leave(const Implementation& implementation, const std::string& parameters) const {
  return std::ranges::any_of(std::array{Mode::eager, Mode::replay}, [&](Mode mode) {
    return passes_filters(CaseId{implementation.op, implementation.name, mode, parameters}.text(), m_options);
  });
}

std::vector<Case> HuntCases::episode_for(const Implementation& implementation, Random& random) const {
  std::vector<Case> episode;
  for (int attempt = 0; attempt < kMostEmptyEpisodes && episode.empty(); ++attempt) {
    for (const std::string& parameters :
         draw_episode(implementation.op, pace_of(implementation.op), random)) {
      if (!filters_leave(implementation, parameters)) continue;
      Case test = listed_or_parsed(implementation.op, parameters);
      if (is_case_for(implementation, test)) episode.push_back(std::move(test));
    }
  }
  return episode;
}

}  // namespace fmoe
