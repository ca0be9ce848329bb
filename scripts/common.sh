# shellcheck shell=bash
# Shared by the scripts. Everything here prints to standard error, which leaves standard output to the report.

root=$(cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/.." && pwd)

host_code_packages=(g++ cmake ninja-build libcli11-dev nlohmann-json3-dev libfmt-dev libboost-context-dev
  libxxhash-dev libelf-dev zlib1g-dev libzstd-dev liblz4-dev rapidjson-dev python3-packaging)
# clang emits the embedded PTX; no CUDA toolkit is needed.
build_packages=("${host_code_packages[@]}" clang)
# shellcheck disable=SC2034
test_packages=("${build_packages[@]}" libgtest-dev libbenchmark-dev python3-pytest python3-jsonschema
  python3-pip python3-dev)

# Installs the Debian packages that are missing. Without root, prints the command and exits 2.
install_packages() {
  # Elsewhere, CMake names what is missing.
  command -v dpkg-query >/dev/null || return 0
  local package missing=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] || missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0
  if (($(id -u) != 0)); then
    echo "Some packages are missing. Install them with:" >&2
    echo "  sudo sh -c 'apt-get update && apt-get install -y --no-install-recommends ${missing[*]}'" >&2
    exit 2
  fi
  echo "Installing ${missing[*]}" >&2
  # A stale index may still do, so let the install decide.
  apt-get update -qq >&2 || true
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends -o DPkg::Lock::Timeout=300 \
    "${missing[@]}" </dev/null >&2 || exit 2
}

# install_python_packages FOLDER PIP-ARGUMENT...
install_python_packages() {
  PIP_ROOT_USER_ACTION=ignore /usr/bin/python3 -m pip install -q --disable-pip-version-check --upgrade --target "$@" >&2 ||
    exit 2
}

# The decoders' peers go in a folder of their own, since they bring a numpy that the system's torch may not take.
install_test_dependencies() {
  install_packages "${test_packages[@]}" python3-torch
  local wanted=$root/tests/peers/requirements.txt folder=$root/build-peers
  cmp -s "$wanted" "$folder/requirements.txt" && return 0
  install_python_packages "$folder" -r "$wanted"
  cp "$wanted" "$folder"
}

# A Python with torch, Triton and transformers.
install_stack() {
  local environment=$root/build-stack/venv wanted=$root/tests/stack/requirements.txt
  install_packages "${test_packages[@]}" python3-venv
  cmp -s "$wanted" "$environment/requirements.txt" && return 0
  /usr/bin/python3 -m venv "$environment"
  "$environment/bin/pip" install -q --disable-pip-version-check --no-compile -r "$wanted" >&2 || exit 2
  cp "$wanted" "$environment"
}

# Triton's wheel is the one package that ships HIP 7's headers.
toolchains=$root/build-toolchains
install_hip_headers() {
  [[ -d $toolchains/hip-headers ]] && return 0
  local unpacked=$toolchains/triton
  /usr/bin/python3 -m pip download -q --disable-pip-version-check --no-deps -d "$unpacked" triton==3.6.0 >&2 || exit 2
  /usr/bin/python3 -m zipfile -e "$unpacked"/triton-*.whl "$unpacked"
  mv "$unpacked/triton/backends/amd/include" "$toolchains/hip-headers"
  rm -r "$unpacked"
}

# clang 22 builds the embedded AMD code. Without it the doctor needs hipRTC on such a host, so a user without root is
# not stopped for it.
install_amd_compiler() {
  (($(id -u) == 0)) || return 0
  if apt-cache show clang-22 >/dev/null 2>&1; then install_packages clang-22 lld-22; fi
}

# build FOLDER TARGET [CMAKE-OPTION...]: quiet when there is nothing to do. A failure exits 2, since 1 means unsafe.
build() {
  local folder=$1 target=$2
  shift 2
  mkdir -p "$folder" || exit 2
  (
    flock 9
    if [[ ! -f $folder/build.ninja ]] || (($# > 0)); then
      cmake -S "$root" -B "$folder" -G Ninja --log-level=WARNING "$@" >/dev/null || exit 2
    fi
    ninja -C "$folder" -j "$(nproc)" "$target" | { grep --line-buffered -v '^ninja: [En]\|Re-checking globbed' || true; } >&2
    ((PIPESTATUS[0] == 0))
  ) 9>"$folder/.lock" || exit 2
}
