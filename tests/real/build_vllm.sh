#!/bin/sh
# Installs vLLM for CPU from its source package. PyPI's wheels are for CUDA, and vLLM's own CPU
# build clones oneDNN from GitHub. Its AVX2 kernels need no oneDNN, so they are compiled here.
# usage: build_vllm.sh PYTHON CONSTRAINTS
set -eu
python=$(realpath --no-symlinks "$1")
constraints=$(realpath "$2")
version=$(sed -n 's/^vllm==//p' "$constraints")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

# With this target, setup.py compiles nothing.
export VLLM_TARGET_DEVICE=empty
VLLM_VERSION_OVERRIDE=$version "$python" -m pip download --quiet --no-deps --no-build-isolation \
    --no-binary vllm "vllm==$version"
tar --extract --strip-components=1 --file "vllm-$version.tar.gz"
# vLLM chooses its platform by the version's suffix.
VLLM_VERSION_OVERRIDE=$version+cpu "$python" -m pip install --quiet --no-deps --no-build-isolation .

# Attention is a template with an instance for each head size, and the tiny model needs one.
PYTHONPATH=csrc/cpu "$python" -c '
import generate_cpu_attn_dispatch as dispatch
dispatch.HEAD_DIMS_32, dispatch.HEAD_DIMS_16 = [32], []
dispatch.main()' >/dev/null
# As one translation unit, because most of the time goes to the headers of torch.
sed -n '/set(VLLM_EXT_SRC_AVX2/,/)/s/.*\("csrc.*"\).*/#include \1/p' cmake/cpu_extension.cmake >kernels.cpp
python_path() { "$python" -c "import sysconfig; print(sysconfig.get_path('$1'))"; }
packages=$(python_path platlib)
g++ -std=c++20 -w -shared -fPIC -fopenmp -mavx2 -mf16c -DVLLM_CPU_EXTENSION -DVLLM_NUMA_DISABLED \
    -Icsrc -I"$(python_path include)" -I"$packages/torch/include" \
    -I"$packages/torch/include/torch/csrc/api/include" kernels.cpp \
    -L"$packages/torch/lib" -lc10 -ltorch -ltorch_cpu -o "$packages/vllm/_C.abi3.so"
# vLLM loads one of three libraries, by what the processor can do.
for name in _C_AVX2 _C_AVX512; do
    ln -sf _C.abi3.so "$packages/vllm/$name.abi3.so"
done
