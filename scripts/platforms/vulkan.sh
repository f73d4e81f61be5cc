# ggml's Vulkan backend, on Mesa's software device. conda-forge's llama-server has that backend too.
debian_packages=()
conda_platform=linux-64
conda_packages=(mesa-lavapipe shaderc libvulkan-headers libvulkan-loader spirv-headers "llama.cpp=9222")
triple=x86_64-manylinux_2_34
wheel_platform=linux_x86_64
site=$prefix/lib/python3.11/site-packages
python=("$prefix/bin/python")
toolchain=()
llama_options=(-DGGML_VULKAN=ON -DCMAKE_PREFIX_PATH="$prefix" -DVulkan_GLSLC_EXECUTABLE="$recipes/glslc")
# llama-server takes minutes a reply from a real model here, so its tests are those with tiny ones.
tests=(tests/test_{platforms,device,batch,caches,recurrent,structured}.py
    tests/test_run_programs.py::test_{other_models,sampling_on_the_backend_moves_to_the_cpu,several_choices}
    -k "not smollm")

export REAL_GLSLC=$prefix/bin/glslc LLAMA_CPP_BIN=$prefix/bin
export VK_ICD_FILENAMES=$prefix/share/vulkan/icd.d/lvp_icd.x86_64.json
export GGML_VK_VISIBLE_DEVICES=0 # ggml passes over a software device unless it is named

adapt() { :; }
