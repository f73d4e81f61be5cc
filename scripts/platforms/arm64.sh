# Python for Linux on arm64 under QEMU, with cross-compiled libraries.
debian_packages=(g++-aarch64-linux-gnu qemu-user)
conda_platform=linux-aarch64
conda_packages=()
triple=aarch64-manylinux_2_34
wheel_platform=linux_aarch64
site=$prefix/lib/python3.11/site-packages
python=("$prefix/bin/emulated-python")
toolchain=(-DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 -DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc)
llama_options=(-DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++)
# Python is some twenty times slower here, so these are a few of each kind, on tiny models.
tests=(tests/test_{platforms,definition}.py tests/test_schemas.py::test_what_is_enforced
    tests/test_batch.py::test_{random_requests_get_what_attach_gives,a_shared_prefix_is_evaluated_once}
    tests/test_device.py::test_a_seed_gives_the_host_paths_tokens
    -k "not (smollm or fallback or 1-native or 2-native or window or longrope or experts or mamba)")

# Python takes this script for its own executable, so the processes that it starts are emulated too.
# The prefix has the newer C++ runtime, which its own libraries need.
adapt() {
    cat >"${python[0]}" <<SCRIPT
#!/bin/sh
exec qemu-aarch64 -cpu neoverse-n1 -L /usr/aarch64-linux-gnu -E LD_LIBRARY_PATH="$prefix/lib" \\
    -0 "\$0" "$prefix/bin/python3.11" "\$@"
SCRIPT
    chmod +x "${python[0]}"
}
