// Shapes, weights, logging and memory, and the conversions to the C API that the other headers share.
//
// Methods that users override are declared without noexcept, so that overrides of every version compile.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "../NvInferVersion.h"
#include "../tensorkiln.h"
#include "generated/declarations.h"
#include "generated/enums.h"

// CUDA's headers are not needed, but programs count on getting them from here.
#if defined(__has_include) && !defined(TENSORKILN_NO_CUDA_HEADERS)
#if __has_include(<cuda_runtime_api.h>)
#include <cuda_runtime_api.h>
#endif
#endif
typedef struct CUstream_st* cudaStream_t;
typedef struct CUevent_st* cudaEvent_t;
struct cublasContext;
struct cudnnContext;

#define TENSORRTAPI
#define TRT_DEPRECATED
#define TRT_DEPRECATED_API
#define TRT_DEPRECATED_ENUM
#define TRT_DEPRECATED_BECAUSE(reason)
#define TRT_NODISCARD
#define TRTNOEXCEPT

inline int32_t getInferLibVersion() { return NV_TENSORRT_VERSION; }
inline int32_t getInferLibMajorVersion() { return NV_TENSORRT_MAJOR; }
inline int32_t getInferLibMinorVersion() { return NV_TENSORRT_MINOR; }
inline int32_t getInferLibPatchVersion() { return NV_TENSORRT_PATCH; }
inline int32_t getInferLibBuildVersion() { return NV_TENSORRT_BUILD; }

namespace nvinfer1 {

using AsciiChar = char;
using char_t = char;
using PluginFormat = TensorFormat;
using ResizeMode = InterpolationMode;
using SliceMode = SampleMode;

// Each has a bit for every member of its enumeration.
using AllocatorFlags = uint32_t;
using BuilderFlags = uint32_t;
using NetworkDefinitionCreationFlags = uint32_t;
using QuantizationFlags = uint32_t;
using SerializationFlags = uint32_t;
using TacticSources = uint32_t;
using TempfileControlFlags = uint32_t;
using TensorFormats = uint32_t;

class Dims {
public:
#if NV_TENSORRT_MAJOR < 10
    using Size = int32_t;
#else
    using Size = int64_t;
#endif
    enum : int32_t { MAX_DIMS = 8 };
    int32_t nbDims;
    Size d[MAX_DIMS];
#if NV_TENSORRT_MAJOR < 8
    // Version 7 let programs label the axes, and ignored that. It takes no room, since plugin libraries share Dims.
    struct Labels {
        Labels() = default;
        template <class... Rest>
        Labels(DimensionType, Rest...) {}
    };
    [[no_unique_address]] Labels type{};
#endif
};
using Dims32 = Dims;
using Dims64 = Dims;

class Dims2 : public Dims {
public:
    Dims2(int64_t d0 = 0, int64_t d1 = 0) : Dims{2, {Size(d0), Size(d1)}} {}
};

class DimsHW : public Dims2 {
public:
    using Dims2::Dims2;
    Size& h() { return d[0]; }
    Size& w() { return d[1]; }
    Size h() const { return d[0]; }
    Size w() const { return d[1]; }
};

class Dims3 : public Dims {
public:
    Dims3(int64_t d0 = 0, int64_t d1 = 0, int64_t d2 = 0) : Dims{3, {Size(d0), Size(d1), Size(d2)}} {}
};

class Dims4 : public Dims {
public:
    Dims4(int64_t d0 = 0, int64_t d1 = 0, int64_t d2 = 0, int64_t d3 = 0)
        : Dims{4, {Size(d0), Size(d1), Size(d2), Size(d3)}} {}
};

class DimsCHW : public Dims3 {
public:
    using Dims3::Dims3;
    Size c() const { return d[0]; }
    Size h() const { return d[1]; }
    Size w() const { return d[2]; }
};

class DimsNCHW : public Dims4 {
public:
    using Dims4::Dims4;
    Size n() const { return d[0]; }
    Size c() const { return d[1]; }
    Size h() const { return d[2]; }
    Size w() const { return d[3]; }
};

struct Permutation {
    int32_t order[Dims::MAX_DIMS];
};

class Weights {
public:
    DataType type;
    void const* values;
    int64_t count;
};

class ILogger {
public:
    enum class Severity : int32_t { kINTERNAL_ERROR, kERROR, kWARNING, kINFO, kVERBOSE };
    virtual void log(Severity severity, char const* msg) = 0;
    virtual ~ILogger() = default;
};

class ILoggerFinder {
public:
    virtual ILogger* findLogger() = 0;
    virtual ~ILoggerFinder() = default;
};

using InterfaceKind = char const*;

class InterfaceInfo {
public:
    InterfaceKind kind;
    int32_t major, minor;
};

class IVersionedInterface {
public:
    virtual ~IVersionedInterface() = default;
    virtual APILanguage getAPILanguage() const { return APILanguage::kCPP; }
    virtual InterfaceInfo getInterfaceInfo() const = 0;
};

class INoCopy {
public:
    INoCopy() = default;
    INoCopy(INoCopy const&) = delete;
    INoCopy& operator=(INoCopy const&) = delete;
    virtual ~INoCopy() = default;
};

class IErrorRecorder;
class IGpuAllocator;

namespace detail {

// An object of the caller's, which `delete` and `destroy()` both end.
class Owned : public INoCopy {
public:
    void destroy() { delete this; }
};

// Runs the user's code, and keeps its exceptions from the library.
template <class Result, class Work>
Result contained(Result failure, Work work) {
#ifdef __cpp_exceptions
    try {
        return work();
    } catch (...) {
        return failure;
    }
#else
    return (void)failure, work();
#endif
}

constexpr int32_t kElementOfDataType[] = {TK_F32, TK_F16,  TK_I8,  TK_I32, TK_BOOL, TK_U8,
                                          17,     TK_BF16, TK_I64, 22,     23,      24};

inline int32_t element(DataType type) { return uint32_t(type) < 12 ? kElementOfDataType[uint32_t(type)] : 0; }

// A type that TensorRT has no name for gives a value past its last.
inline DataType dataType(int32_t element) {
    return DataType(std::find(kElementOfDataType, kElementOfDataType + 12, element) - kElementOfDataType);
}

inline Dims invalidDims() { return Dims{-1, {}}; }

inline TkShape toShape(Dims const& dims) {
    TkShape shape{dims.nbDims, {}};
    for (int32_t axis = 0; axis < dims.nbDims && axis < Dims::MAX_DIMS; ++axis) shape.sizes[axis] = dims.d[axis];
    return shape;
}

inline Dims toDims(TkShape const& shape, int32_t skipped = 0) {
    Dims dims{shape.rank - skipped, {}};
    for (int32_t axis = 0; axis < dims.nbDims; ++axis) dims.d[axis] = Dims::Size(shape.sizes[axis + skipped]);
    return dims;
}

}  // namespace detail

class IHostMemory : public detail::Owned {
public:
    virtual void* data() const = 0;
    virtual size_t size() const = 0;
    virtual DataType type() const = 0;
};

}  // namespace nvinfer1
