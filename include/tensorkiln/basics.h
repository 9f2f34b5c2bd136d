// Shapes, weights, logging and memory, and the glue to the C API that the other headers share.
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
#include "enums.h"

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

inline int32_t getInferLibVersion() { return NV_TENSORRT_VERSION; }

namespace nvinfer1 {

using AsciiChar = char;
using char_t = char;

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

class IGpuAllocator;

namespace detail {

// An object of the caller's, which `delete` and `destroy()` both end.
class Owned {
public:
    Owned() = default;
    Owned(Owned const&) = delete;
    Owned& operator=(Owned const&) = delete;
    virtual ~Owned() = default;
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

class Reporter {
public:
    explicit Reporter(ILogger& logger) : logger_(&logger) {}

    ILogger& logger() const { return *logger_; }

    void log(ILogger::Severity severity, std::string const& message) const {
        contained(false, [&] { return logger_->log(severity, message.c_str()), true; });
    }

    bool fail(std::string const& why) const { return log(ILogger::Severity::kERROR, why), false; }

    void noEffect(std::string const& what, std::string const& why) const {
        log(ILogger::Severity::kWARNING, what + " has no effect: " + why);
    }

    // Each passes on a result of the C API, and logs the cause if it is a failure.
    bool checked(bool succeeded) const { return succeeded || fail(tk_last_error()); }
    int64_t checked(int64_t number) const { return checked(number >= 0), number; }
    template <class T>
    T* checked(T* pointer) const {
        return checked(pointer != nullptr), pointer;
    }

    // Valid while this object is.
    TkLogger callbacks() const {
        auto relay = [](void* self, int32_t severity, char const* message) {
            static_cast<Reporter const*>(self)->log(ILogger::Severity(severity), message);
        };
        return {const_cast<Reporter*>(this), relay, nullptr};
    }

private:
    ILogger* logger_;
};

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

// Keeps a string of the C API, at an address that stays while the text does.
inline char const* kept(std::string& store, char const* text) {
    if (text && store != text) store = text;
    return store.c_str();
}

// As a JSON string.
inline std::string quoted(std::string const& text) {
    std::string json = "\"";
    for (char c : text) {
        char const* digits = "0123456789abcdef";
        bool plain = c != '"' && c != '\\' && uint8_t(c) >= ' ';
        json += plain ? std::string{c} : std::string{'\\', 'u', '0', '0', digits[c >> 4], digits[c & 15]};
    }
    return json + '"';
}

template <class T>
std::shared_ptr<T> shared(T* pointer, void (*release)(T*)) {
    return std::shared_ptr<T>(pointer, release);
}

}  // namespace detail

class IHostMemory : public detail::Owned {
public:
    IHostMemory(std::shared_ptr<void> owner, void const* data, size_t size)
        : owner_(std::move(owner)), data_(const_cast<void*>(data)), size_(size) {}

    static IHostMemory* of(std::shared_ptr<TkSerialized> const& engine) {
        size_t size = 0;
        void const* data = tk_serialized_bytes(engine.get(), &size);
        return new IHostMemory(engine, data, size);
    }

    void* data() const { return data_; }
    size_t size() const { return size_; }
    DataType type() const { return DataType::kINT8; }

private:
    std::shared_ptr<void> owner_;
    void* data_;
    size_t size_;
};

}  // namespace nvinfer1
