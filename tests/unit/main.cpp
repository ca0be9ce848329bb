#include <gtest/gtest.h>

#include "harness/worker/worker.hpp"

int main(int argc, char** argv) {
  // The harness starts its own executable as a worker.
  if (argc == 2 && argv[1] == fmoe::kWorkerFlag) return fmoe::serve_as_worker();
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
