cmake_minimum_required(VERSION 3.21)
project(canonical_llama_example LANGUAGES C CXX)

find_package(llama REQUIRED)
find_package(canonical_llama REQUIRED)

add_executable(generate generate.c)
target_link_libraries(generate PRIVATE llama canonical_llama::canonical_llama)
# The newest llama.cpp deprecates llama_decode, but older ones have nothing else.
target_compile_options(generate PRIVATE $<$<C_COMPILER_ID:GNU,Clang,AppleClang>:-Wno-deprecated-declarations>)
