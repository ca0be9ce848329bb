#include "spec/hunt.hpp"

namespace fmoe {

FMOE_DEFINE_JSON(Find, op, impl, symptom, where, passed_there, repeats, cases)
FMOE_DEFINE_GROWING_JSON(HuntSummary, finds, unlisted_passes, recorded)

}  // namespace fmoe
