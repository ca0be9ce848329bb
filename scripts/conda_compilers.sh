# shellcheck shell=bash
# conda-forge's compilers, which build against glibc 2.28. Source common.sh first.

# The libraries that go with each GCC: those of Ubuntu 22.04, and of Debian 13.
declare -A libraries_of_gcc=([11]="fmt=8.1.1 nlohmann_json=3.10.5" [14]="fmt=10.1.1 nlohmann_json=3.11.3 cli11=2.4.2")

# use_conda_gcc VERSION PREFIX [PACKAGE...]: installs it in PREFIX, and exports what makes CMake use it.
use_conda_gcc() {
  local version=$1 prefix=$2 libraries
  shift 2
  if [[ $(uname -m) != x86_64 ]] || ! command -v micromamba >/dev/null; then
    echo "This needs x86-64, and micromamba to install from conda-forge." >&2
    exit 2
  fi
  if [[ ! -v libraries_of_gcc[$version] ]]; then
    echo "The GCC version is one of ${!libraries_of_gcc[*]}, not '$version'." >&2
    exit 2
  fi
  read -ra libraries <<<"${libraries_of_gcc[$version]}"
  local packages=("gxx_impl_linux-64=$version" sysroot_linux-64=2.28 elfutils zlib zstd-static lz4-c-static
    "${libraries[@]}" "$@")
  if [[ $(cat "$prefix.complete" 2>/dev/null) != "${packages[*]}" ]]; then
    rm -rf "$prefix"
    micromamba create -q -y -p "$prefix" --override-channels -c conda-forge "${packages[@]}" >&2 || exit 2
    # This compiler would put its own folder on every executable's library path.
    sed -i 's/-rpath [^ }]*//' "$prefix"/lib/gcc/*/*/specs
    echo "${packages[*]}" >"$prefix.complete"
  fi
  export CXX=$prefix/bin/x86_64-conda-linux-gnu-g++ CMAKE_PREFIX_PATH=$prefix
  # conda-forge has no static Boost.Context. The distribution's is assembly that suits any glibc, so it and the other
  # headers come from there, after the sysroot's.
  export CXXFLAGS="-idirafter /usr/include" LDFLAGS=""
  Boost_DIR=$(dirname "$(find /usr/lib/x86_64-linux-gnu/cmake -name BoostConfig.cmake -print -quit)")
  export Boost_DIR
}
