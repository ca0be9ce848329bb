# Writes OUTPUT, which has the assembler include FILES. Run by fmoe_embed.
set(sections "")
set(entries "")
set(index 0)
foreach(path IN LISTS FILES)
  file(SIZE ${path} bytes)
  # So that a compiler cache sees the contents change.
  file(SHA1 ${path} hash)
  file(RELATIVE_PATH name ${BASE} ${path})
  set(symbol fmoe_${FUNCTION}_${index}_${hash})
  string(APPEND sections "extern \"C\" [[gnu::visibility(\"hidden\")]] const char ${symbol}[];
asm(R\"(.pushsection .rodata
${symbol}: .incbin \"${path}\"
.byte 0
.popsection)\");
")
  string(APPEND entries "      {\"${name}\", {${symbol}, ${bytes}}},\n")
  math(EXPR index "${index} + 1")
endforeach()
file(WRITE ${OUTPUT} "#include <array>

#include \"core/embedded.hpp\"

${sections}
namespace fmoe {
std::span<const EmbeddedFile> ${FUNCTION}() {
  static constexpr std::array<EmbeddedFile, ${index}> files = {{
${entries}  }};
  return files;
}
}  // namespace fmoe
")
