// The classes, and the functions that make the first objects.
#pragma once

#include "extras.h"
#include "generated/classes.h"

namespace nvinfer1 {

inline IBuilder* createInferBuilder(ILogger& logger) {
    return detail::root().call("tensorrt._builder", {&logger}).as<IBuilder*>();
}

inline IRuntime* createInferRuntime(ILogger& logger) {
    return detail::root().call("tensorrt._runtime", {&logger}).as<IRuntime*>();
}

inline IRefitter* createInferRefitter(ICudaEngine& engine, ILogger& logger) {
    return detail::root().call("tensorrt._refitter", {&engine, &logger}).as<IRefitter*>();
}

}  // namespace nvinfer1
