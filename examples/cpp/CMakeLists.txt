cmake_minimum_required(VERSION 3.11)
project(node_vector CXX)

find_package(numapool 0.1 REQUIRED)

add_executable(node_vector node_vector.cpp)
target_compile_features(node_vector PRIVATE cxx_std_17)
target_link_libraries(node_vector PRIVATE numapool::api)
