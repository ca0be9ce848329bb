#pragma once

#include <string>

namespace fmoe {

// An implementation that was planned, and that did not run some or all of its cases through no fault of its
// kernels.
struct Unrun {
  std::string device;
  std::string engine;  // Empty for ours and for plug-ins.
  std::string op;
  std::string impl;
  std::string why;
  // False when this release of the engine has no such path. True when it may well be used and could not be
  // tried: a host limit, a failed build, an entry point that has moved. The device is then unverified.
  bool leaves_unverified = false;

  bool operator==(const Unrun&) const = default;
};

}  // namespace fmoe
