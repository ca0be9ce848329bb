#pragma once

#include "spec/timings.hpp"

namespace fmoe {

// One for each implementation with a result on the device, in the order given.
std::vector<Outcome> tally(const std::string& device, const std::vector<Implementation>& implementations,
                           const std::vector<CaseResult>& cases);

void keep_timings(const std::vector<Outcome>& earlier, std::vector<Outcome>& outcomes);

// Adds what `bench` saw. A failure stands as a case's does, until the same benchmark is timed.
void add_timings(const std::vector<Timing>& timings, const std::string& reproduce,
                 std::vector<Outcome>& outcomes);
// What the checks alone said.
std::vector<Outcome> without_benchmark_failures(std::vector<Outcome> outcomes);

// What holds on all of the devices at once.
std::vector<Outcome> common_outcomes(const std::vector<std::vector<Outcome>>& devices);

// A failure stands until the same case passes with the same seed; an intermittent one stands regardless.
// Puts each earlier failure that stands into `cases`, in place of any result that did not fail.
// `cases` has room for one failure of a case, so those that stand with other seeds are returned, to be given
// back as `at_other_seeds` next time.
std::vector<CaseResult> add_standing_failures(const std::string& device, const std::vector<Outcome>& earlier,
                                              std::vector<CaseResult>& cases,
                                              const std::vector<CaseResult>& at_other_seeds = {});

}  // namespace fmoe
