// What a check of our kernels on a GPU spends on drawing inputs and computing references. It needs no GPU.

#include <benchmark/benchmark.h>

#include "harness/plan.hpp"
#include "suites/catalog.hpp"

namespace fmoe {
namespace {

void references(benchmark::State& state, Level level) {
  const std::vector<Job> jobs = plan_jobs(own_implementations(), {.level = level}, false);
  for ([[maybe_unused]] auto iteration : state) {
    const Case* prepared = nullptr;
    std::unique_ptr<Trial> trial;
    for (const Job& job : jobs) {
      if (std::exchange(prepared, job.test) != job.test) trial = job.test->prepare(0, job.test->parameters);
      trial->expect(declared_rounding(job.implementation, job.test->shape));
    }
  }
}

BENCHMARK_CAPTURE(references, quick, Level::quick)->MeasureProcessCPUTime()->Unit(benchmark::kSecond);
BENCHMARK_CAPTURE(references, standard, Level::standard)->MeasureProcessCPUTime()->Unit(benchmark::kSecond);

}  // namespace
}  // namespace fmoe
