# Writes text FILES into OUTPUT as raw string literals. Run by fmoe_embed.
set(entries "")
foreach(path IN LISTS FILES)
  file(READ ${path} text)
  file(RELATIVE_PATH name ${BASE} ${path})
  string(APPEND entries "      {\"${name}\", R\"fmoe_embed(${text})fmoe_embed\"sv},\n")
endforeach()
file(WRITE ${OUTPUT} "#include <vector>

#include \"core/embedded.hpp\"

namespace fmoe {
std::span<const EmbeddedFile> ${FUNCTION}() {
  using namespace std::string_view_literals;
  static const std::vector<EmbeddedFile> files = {
${entries}  };
  return files;
}
}  // namespace fmoe
")
