cmake_minimum_required(VERSION 3.21)
project(canonical_llama VERSION 0.5.0 LANGUAGES C)

option(CL_WERROR "Treat warnings as errors" OFF)
option(CL_TESTS "Build the C tests" OFF)
option(CL_FUZZ "Build the libFuzzer targets (needs Clang)" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

if(MSVC)
  add_compile_options(/W3 /experimental:c11atomics)
else()
  # Fused multiply-adds would make the kernels disagree with one another.
  add_compile_options(-Wall -Wextra -Wpedantic -Wshadow -Wconversion -ffp-contract=off
                      $<$<BOOL:${CL_WERROR}>:-Werror>)
  link_libraries(m)
endif()

file(GLOB sources CONFIGURE_DEPENDS csrc/base/*.c csrc/split/*.c csrc/vocab/*.c csrc/cursor/*.c
     csrc/select/*.c csrc/sequence/*.c csrc/llama/*.c)
add_library(cl_objects OBJECT ${sources})
target_include_directories(cl_objects PUBLIC csrc csrc/include)
target_compile_definitions(cl_objects PUBLIC CL_BUILDING)

add_library(canonical_llama SHARED)
add_library(canonical_llama::canonical_llama ALIAS canonical_llama)
target_link_libraries(canonical_llama PRIVATE cl_objects)
target_include_directories(canonical_llama INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/csrc/include> $<INSTALL_INTERFACE:include>)

# What `canonical-llama run` loads into llama.cpp's own programs.
if(CMAKE_SYSTEM_NAME MATCHES "Linux|Darwin")
  find_package(Threads REQUIRED)
  file(GLOB preload_sources CONFIGURE_DEPENDS csrc/preload/*.c)
  add_library(canonical_llama_preload SHARED ${preload_sources})
  target_link_libraries(canonical_llama_preload PRIVATE cl_objects Threads::Threads ${CMAKE_DL_LIBS})
  # llama.cpp throws C++ exceptions through the hooks.
  target_compile_options(canonical_llama_preload PRIVATE -fexceptions)
  target_compile_definitions(canonical_llama_preload PRIVATE _GNU_SOURCE)
  if(APPLE)
    target_link_options(canonical_llama_preload PRIVATE LINKER:-undefined,dynamic_lookup)
  else()
    target_link_options(canonical_llama_preload PRIVATE
                        LINKER:--version-script=${PROJECT_SOURCE_DIR}/csrc/preload/exports.map)
  endif()
  if(SKBUILD)
    install(TARGETS canonical_llama_preload LIBRARY DESTINATION _canonical_llama)
  else()
    include(GNUInstallDirs)
    install(TARGETS canonical_llama_preload)
  endif()
endif()

if(SKBUILD)
  # A package of its own, so that a source checkout on sys.path does not hide the library.
  target_sources(canonical_llama PRIVATE csrc/binding/binding.c)
  set_target_properties(canonical_llama PROPERTIES PREFIX "")
  install(TARGETS canonical_llama LIBRARY DESTINATION _canonical_llama RUNTIME DESTINATION _canonical_llama)
  install(FILES csrc/binding/__init__.py csrc/binding/binding.h csrc/include/canonical_llama.h
          DESTINATION _canonical_llama)
else()
  include(GNUInstallDirs)
  include(CMakePackageConfigHelpers)
  set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/canonical_llama)
  # This rises whenever a struct, an enum or a signature changes, which tests/test_abi.py checks.
  set_target_properties(canonical_llama PROPERTIES SOVERSION 1)
  write_basic_package_version_file(canonical_llamaConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
  install(TARGETS canonical_llama EXPORT canonical_llamaConfig)
  install(FILES csrc/include/canonical_llama.h DESTINATION include)
  install(EXPORT canonical_llamaConfig NAMESPACE canonical_llama:: DESTINATION ${package_folder})
  install(FILES ${PROJECT_BINARY_DIR}/canonical_llamaConfigVersion.cmake DESTINATION ${package_folder})
endif()

if(CL_TESTS OR CL_FUZZ)
  enable_testing()
  add_subdirectory(csrc/tests)
endif()
