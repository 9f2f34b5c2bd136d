cmake_minimum_required(VERSION 3.16)
project(classify C CXX)
find_package(tensorkiln REQUIRED)

add_executable(classify classify.cpp)
target_link_libraries(classify tensorkiln::tensorkiln)

add_executable(classify_c classify.c)
target_link_libraries(classify_c tensorkiln::tensorkiln)
