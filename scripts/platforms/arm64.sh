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
tests=(tests/test_{platforms,definition,batch,schemas,device}.py)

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
