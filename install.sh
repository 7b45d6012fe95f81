#!/bin/sh
# Installs cansweep from this checkout into .venv. See docs/install.md.
set -eu
cd "$(dirname "$0")"

python_version=$(cat .python-version)
torch_version=2.16.0
cuda12_torch_version=2.14.1 # the last release with a CUDA 12 build
torch_index_root=${TORCH_INDEX_ROOT:-https://download.pytorch.org/whl}
usage="./install.sh [cpu|cuda12|cuda13] [dev] [postgres]"

exit_with_error() {
    echo "Error: $1" >&2
    exit 2
}
run_pip() { .venv/bin/python -m pip "$@"; }

# Prints the real path of interpreter $1. Fails unless it runs and has the required version.
# The abiflags exclude a free-threaded build, for which Ray has no wheel.
resolve_python() {
    "$1" -c '
import os, sys
if "%d.%d" % sys.version_info[:2] + sys.abiflags != sys.argv[1]:
    sys.exit(1)
print(os.path.realpath(sys.executable))' "$python_version" 2>/dev/null
}

find_python() {
    for candidate in python3 "python$python_version" \
        "$(pyenv prefix "$python_version" 2>/dev/null)/bin/python3" \
        "$(uv python find --system "$python_version" 2>/dev/null)"; do
        if resolve_python "$candidate" >/dev/null; then
            echo "$candidate"
            return
        fi
    done
    return 1
}

# venv would keep another interpreter's links and packages, so that environment is removed first.
create_environment() {
    if [ -e .venv ] && [ "$(resolve_python .venv/bin/python)" != "$(resolve_python "$python")" ]; then
        echo "Replacing .venv, which belongs to another Python."
        rm -rf .venv
    fi
    "$python" -m venv .venv
}

# Succeeds if the index lists torch version $1; further arguments go to pip. The short timeout
# applies to this query only, so a blocked index costs seconds and a slow download still completes.
query_torch_version() {
    version=$1
    shift
    run_pip index versions torch --retries 1 --timeout 10 "$@" 2>/dev/null | grep -qF "$version"
}

# Sets index_url for torch version $1: empty if it is installed, or on pip's own index (a mirror).
find_torch_index() {
    index_url=
    query_torch_version "$1" && return
    index_url=$torch_index_root/${1#*+}
    query_torch_version "$1" --index-url "$index_url"
}

# Prints the build that suits this machine's driver and all its cards, and then the reason.
detect_build() {
    cards=$(nvidia-smi --query-gpu=driver_version,compute_cap --format=csv,noheader 2>/dev/null) ||
        cards=
    echo "$cards" | LC_ALL=C awk -F, '
        $2 + 0 > 0 {
            driver = int($1)
            if (!oldest || $2 + 0 < oldest) oldest = $2 + 0
            if ($2 + 0 > newest) newest = $2 + 0
        }
        END {
            found = sprintf("driver %d and compute capability %.1f", driver, oldest)
            if (newest > oldest) found = sprintf("%s to %.1f", found, newest)
            if (!driver) print "cpu nvidia-smi reports no GPU here"
            else if (driver >= 580 && oldest >= 7.5) print "cuda13 it suits " found
            else if (driver >= 525 && oldest >= 5 && newest < 10) print "cuda12 it suits " found
            else print "cpu no CUDA build suits " found
        }'
}

# The two CUDA builds bring libraries of different names that would overwrite each other's files.
# If the installed toolkit has major version $1, this removes them all, and torch.
remove_cuda_libraries() {
    libraries=$(run_pip list --format=freeze | grep -E '^(nvidia|cuda)[-_]') || return 0
    case $libraries in *cuda?toolkit=="$1".*) ;; *) return 0 ;; esac
    # shellcheck disable=SC2046 # one name a line
    run_pip uninstall --quiet --yes torch $(echo "$libraries" | cut -d= -f1)
}

build=
extras=
cuda_extra=
for word in $(echo "$*" | tr , ' '); do
    case $word in
    cpu | cuda12 | cuda13)
        [ "${build:-$word}" = "$word" ] || exit_with_error "choose one of $build and $word"
        build=$word
        ;;
    cuda) cuda_extra=cuda13 ;; # numba-cuda even beside the CPU's torch
    dev) cuda_extra=cuda13 extras="$extras,dev" ;; # the tests compile the CUDA kernels without a GPU
    postgres) extras="$extras,postgres" ;;
    *) exit_with_error "'$word' is not a choice. Usage: $usage" ;;
    esac
done

if [ -n "${PYTHON:-}" ]; then
    python=$PYTHON
    resolve_python "$python" >/dev/null ||
        exit_with_error "PYTHON=$PYTHON is not a standard build of Python $python_version"
else
    python=$(find_python) || exit_with_error "cansweep needs Python $python_version, the latest \
that Ray supports, and it was not found on PATH or by pyenv or uv.
Install it with 'uv python install $python_version', 'pyenv install $python_version' or your \
package manager, or name it: PYTHON=/path/to/python$python_version ./install.sh"
fi

if [ "$(uname)" != Linux ]; then
    [ "${build:-cpu}" = cpu ] || exit_with_error "the $build build is for Linux only"
    build=cpu cuda_extra=
elif [ -z "$build" ]; then
    detected=$(detect_build)
    build=${detected%% *}
    echo "Choosing the $build build: ${detected#* }."
    echo "If scans will run elsewhere, as from a login node, name the build: $usage"
fi

create_environment
# PyPI's torch. With only two equals signs, an installed +cpu build would satisfy the requirement.
torch_requirement="torch===$torch_version"
index_url=
case $(uname)-$build in
Linux-cpu)
    remove_cuda_libraries 12
    if find_torch_index "$torch_version+cpu"; then
        torch_requirement="torch==$torch_version+cpu"
    else
        echo "torch $torch_version+cpu is not available from pip's index or from $index_url."
        echo "Installing PyPI's torch instead: it runs on a CPU too, but adds 4 GB of CUDA libraries."
        index_url=
    fi
    ;;
Linux-cuda12)
    find_torch_index "$cuda12_torch_version+cu126" || exit_with_error "torch \
$cuda12_torch_version+cu126 is not available from pip's index or from $index_url.
Set TORCH_INDEX_ROOT to a mirror, or choose another build: $usage"
    torch_requirement="torch==$cuda12_torch_version+cu126" cuda_extra=cuda12
    remove_cuda_libraries 13
    ;;
Linux-cuda13)
    cuda_extra=cuda13
    remove_cuda_libraries 12
    ;;
esac
[ -z "$index_url" ] || run_pip install --quiet "$torch_requirement" --index-url "$index_url"
extras="${cuda_extra:+,$cuda_extra}$extras"
run_pip install --quiet "$torch_requirement" --editable ".${extras:+[${extras#,}]}"
echo "Installed the $build build: run .venv/bin/cansweep, or activate .venv."
