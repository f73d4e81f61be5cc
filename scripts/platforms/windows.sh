# Python for Windows under Wine, with libraries built by MinGW.
debian_packages=(g++-mingw-w64-x86-64-posix gcc-mingw-w64-x86-64-posix wine wine64)
conda_platform=win-64
conda_packages=()
triple=x86_64-pc-windows-msvc
wheel_platform=win_amd64
site=$prefix/Lib/site-packages
python=(wine "$prefix/python.exe")
toolchain=(-DCMAKE_SYSTEM_NAME=Windows -DCMAKE_SYSTEM_PROCESSOR=AMD64 -DCMAKE_C_COMPILER=x86_64-w64-mingw32-gcc-posix)
llama_options=(-DCMAKE_CXX_COMPILER=x86_64-w64-mingw32-g++-posix -DGGML_AVX2=ON -DGGML_FMA=ON -DGGML_F16C=ON)
tests=(tests/test_{platforms,definition,device,batch,batch_command,caches,schemas,commands,server_editors,suffix,inputs}.py)

export WINEPREFIX=$root/wine WINEDEBUG=-all WINEPATH=$prefix/Library/bin
# Wine 8's C runtime lacks functions that NumPy calls, so Python's own copy is used. A crash must not wait in a debugger.
export WINEDLLOVERRIDES="ucrtbase=n,b;winedbg.exe=d"

# Under Wine, Python cannot start if its output is a plain file.
exec > >(cat) 2>&1

adapt() {
    mv "$prefix"/lib/python3.11/site-packages/pip* "$site" # micromamba puts it where Linux has it
    wine winecfg /v win10
    for library in libstdc++-6 libgcc_s_seh-1 libwinpthread-1; do
        cp "$(x86_64-w64-mingw32-g++-posix -print-file-name=$library.dll)" "$prefix"
    done
    x86_64-w64-mingw32-gcc-posix -shared "$recipes/bcryptprimitives.c" -o "$prefix/bcryptprimitives.dll"
}
