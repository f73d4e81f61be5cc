cmake_minimum_required(VERSION 3.21)
project(canonical_llama_example LANGUAGES C CXX)

find_package(llama REQUIRED)
find_package(canonical_llama REQUIRED)

add_executable(generate generate.c)
target_link_libraries(generate PRIVATE llama canonical_llama::canonical_llama)
