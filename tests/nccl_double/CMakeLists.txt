find_path(NCCL_INCLUDE_DIR nccl.h HINTS ENV CUDA_HOME PATHS /usr/local/cuda PATH_SUFFIXES include)
find_path(CUDA_INCLUDE_DIR cuda_runtime.h HINTS ENV CUDA_HOME PATHS /usr/local/cuda
          PATH_SUFFIXES include)
if(NOT NCCL_INCLUDE_DIR OR NOT CUDA_INCLUDE_DIR)
  return()
endif()

add_library(nccl_double MODULE api.cc board.cc calls.cc)
meshloom_warnings(nccl_double)
target_include_directories(nccl_double PRIVATE ${PROJECT_SOURCE_DIR}/codegen/simulator)
target_include_directories(nccl_double SYSTEM PRIVATE ${NCCL_INCLUDE_DIR} ${CUDA_INCLUDE_DIR})
set_target_properties(nccl_double PROPERTIES CXX_VISIBILITY_PRESET default
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
add_dependencies(for_pytest nccl_double)
