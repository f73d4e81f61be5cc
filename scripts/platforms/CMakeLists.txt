# llama.cpp's libraries, built as quickly as the tests can bear: only the code in which they spend time is optimized.
cmake_minimum_required(VERSION 3.21)
project(llama_for_tests LANGUAGES C CXX)

set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
set(CMAKE_C_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_CXX_FLAGS_RELEASE "-O0 -DNDEBUG")
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
set(BUILD_SHARED_LIBS ON CACHE BOOL "")
foreach(option GGML_CCACHE GGML_LLAMAFILE GGML_OPENMP GGML_CPU_REPACK GGML_ALL_WARNINGS LLAMA_ALL_WARNINGS)
  set(${option} OFF CACHE BOOL "")
endforeach()
add_subdirectory(${LLAMA_SOURCE} llama.cpp)

set(tokenizing ${LLAMA_SOURCE}/src/llama-vocab.cpp ${LLAMA_SOURCE}/src/unicode.cpp)
set_source_files_properties(${tokenizing} ${LLAMA_SOURCE}/src/llama-sampler.cpp TARGET_DIRECTORY llama
                            PROPERTIES COMPILE_OPTIONS -O1 SKIP_PRECOMPILE_HEADERS ON)
set_source_files_properties(${LLAMA_SOURCE}/ggml/src/ggml-cpu/vec.cpp TARGET_DIRECTORY ggml-cpu
                            PROPERTIES COMPILE_OPTIONS -O2)
target_precompile_headers(llama PRIVATE <algorithm> <cmath> <functional> <map> <memory> <set> <sstream> <string>
                          <unordered_map> <vector>)

if(MINGW)
  # Unoptimized objects have many sections, and MinGW's headers lack what ggml's C files use of newer systems.
  foreach(target llama ggml ggml-base ggml-cpu)
    target_compile_options(${target} PRIVATE -Wa,-mbig-obj $<$<COMPILE_LANGUAGE:C>:-D_WIN32_WINNT=0x0601>)
    set_target_properties(${target} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  endforeach()
endif()
