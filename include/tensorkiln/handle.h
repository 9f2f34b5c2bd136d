// How the classes reach the library, which has all of their behaviour: each method is one call of a named function.
#pragma once

#include <initializer_list>
#include <mutex>
#include <set>
#include <tuple>
#include <type_traits>

#include "basics.h"

namespace nvinfer1 {
namespace detail {

class Handle;
inline Handle* makeHandle(std::string const& name);

template <class T>
struct Tag {};

inline TkTrtValue someValue(void const* data = nullptr, size_t count = 0, int64_t number = 0) {
    return {false, number, 0, data, count, nullptr, nullptr};
}

inline TkTrtValue noValue() { return {true, 0, 0, nullptr, 0, nullptr, nullptr}; }

// Overloads of `describe` give the value for a pointer to each kind of object.
inline TkTrtValue describe(Tag<void>, Handle const* handle);
inline TkTrtValue describe(Tag<void>, CUstream_st* stream) { return someValue(nullptr, 0, intptr_t(stream)); }
inline TkTrtValue describe(Tag<void>, CUevent_st* event) { return someValue(nullptr, 0, intptr_t(event)); }

class Argument {
public:
    template <class Integer,
              std::enable_if_t<std::is_integral<Integer>::value || std::is_enum<Integer>::value, int> = 0>
    Argument(Integer number) : value_(someValue(nullptr, 0, int64_t(number))) {}
    Argument(double real) { value_.real = real; }
    Argument(char const* text) : value_(someValue(text)) {}
    Argument(void const* address) : value_(someValue(nullptr, 0, intptr_t(address))) {}
    Argument(void* address) : Argument(static_cast<void const*>(address)) {}
    Argument(Weights const& weights)
        : value_(someValue(weights.values, size_t(weights.count), int64_t(weights.type))) {}
    Argument(Permutation const& permutation) : Argument(permutation.order, Dims::MAX_DIMS) {}
    Argument(Dims const& dims) : Argument(dims.d, dims.nbDims > Dims::MAX_DIMS ? -1 : dims.nbDims) {
        value_.is_none = uint32_t(dims.nbDims) > Dims::MAX_DIMS;
    }
    Argument(TkTrtValue const& value) : value_(value) {}
    template <class Object>
    Argument(Object* object) : value_(describe(Tag<void>{}, object)) {}

    // Arrays. The library judges null pointers and negative lengths.
    Argument(void const* bytes, size_t size) : value_(bytes || size ? someValue(bytes, size) : noValue()) {}
    Argument(float const* values, int32_t count) : value_(someValue(values, size_t(count))) {}
    Argument(char const* const* texts, int32_t count) : value_(someValue(texts, size_t(count))) {}
    Argument(int64_t const* values, int64_t count) : value_(someValue(values, size_t(count))) {}
    Argument(int32_t const* values, int64_t count) { widen(values, count, [](int32_t value) { return value; }); }
    Argument(void* const* addresses, int32_t count) { widen(addresses, count, [](void* at) { return intptr_t(at); }); }
    template <class Object>
    Argument(Object* const* objects, int32_t count) {
        widen(objects, count, [](Object* object) { return intptr_t(describe(Tag<void>{}, object).object); });
    }

    TkTrtValue value() const { return wide_.empty() ? value_ : someValue(wide_.data(), wide_.size()); }

private:
    template <class Element, class Convert>
    void widen(Element const* values, int64_t count, Convert convert) {
        value_.count = size_t(count);
        for (int64_t i = 0; values && i < count; ++i) wide_.push_back(convert(values[i]));
    }

    TkTrtValue value_ = someValue();
    std::vector<int64_t> wide_;
};

// A value from the library. Text and arrays that are read from it last as long as `owner`, or as the value without one.
class Result {
public:
    explicit Result(TkTrtValue const& value, Handle const* owner = nullptr, std::shared_ptr<void> storage = {})
        : value_(value), owner_(owner), storage_(std::move(storage)) {}

    template <class T>
    T as() const {
        return read(Tag<T>{});
    }

    bool isNone() const { return value_.is_none; }
    size_t size() const { return value_.count; }
    void const* data() const { return value_.data; }
    Result operator[](size_t index) const {
        return Result(static_cast<TkTrtValue const*>(data())[index], owner_, storage_);
    }

    // Fills in as many of a list's elements as there is room for, and gives the number of all.
    template <class T>
    int32_t list(int32_t room, T* values) const {
        for (int32_t i = 0; values && i < room && size_t(i) < size(); ++i) values[i] = (*this)[i].template as<T>();
        return int32_t(size());
    }

    template <class Integer>
    std::vector<Integer> integers() const {
        auto const* first = static_cast<int64_t const*>(data());
        return std::vector<Integer>(first, first + size());
    }

    template <class Integer>
    Integer const* keptIntegers() const;

private:
    class Memory;

    template <class Integer>
    Integer read(Tag<Integer>) const {
        return static_cast<Integer>(value_.number);
    }
    float read(Tag<float>) const { return float(value_.real); }
    double read(Tag<double>) const { return value_.real; }
    void* read(Tag<void*>) const { return data() ? const_cast<void*>(data()) : reinterpret_cast<void*>(value_.number); }
    cudaStream_t read(Tag<cudaStream_t>) const { return reinterpret_cast<cudaStream_t>(value_.number); }
    cudaEvent_t read(Tag<cudaEvent_t>) const { return reinterpret_cast<cudaEvent_t>(value_.number); }
    Weights read(Tag<Weights>) const { return {DataType(value_.number), data(), int64_t(size())}; }
    inline char const* read(Tag<char const*>) const;
    inline IHostMemory* read(Tag<IHostMemory*>) const;

    Dims read(Tag<Dims>) const {
        if (isNone() || size() > size_t(Dims::MAX_DIMS)) return invalidDims();
        Dims dims{int32_t(size()), {}};
        for (size_t axis = 0; axis < size(); ++axis)
            dims.d[axis] = Dims::Size(static_cast<int64_t const*>(data())[axis]);
        return dims;
    }

    DimsHW read(Tag<DimsHW>) const {
        Dims const dims = as<Dims>();
        return {dims.d[0], dims.d[1]};
    }

    Permutation read(Tag<Permutation>) const {
        Dims const given = as<Dims>();
        Permutation permutation;
        for (int32_t axis = 0; axis < Dims::MAX_DIMS; ++axis)
            permutation.order[axis] = axis < given.nbDims ? int32_t(given.d[axis]) : axis;
        return permutation;
    }

    template <class Object>
    Object* read(Tag<Object*>) const {
        return object<Object>(std::is_base_of<Handle, Object>{});
    }
    template <class Object>
    Object* object(std::true_type) const {
        return static_cast<Object*>(handle());
    }
    template <class Object>
    Object* object(std::false_type) const {
        return static_cast<Object*>(const_cast<void*>(data()));
    }
    inline Handle* handle() const;

    TkTrtValue value_;
    Handle const* owner_;
    std::shared_ptr<void> storage_;
};

// Stands for one of the library's objects.
class Handle : public Owned {
public:
    explicit Handle(TkTrtObject* object = nullptr) : object_(object) {}
    ~Handle() override { tk_trt_free(object_); }

    TkTrtObject* tensorkilnObject() const { return object_; }

    Result call(char const* key, std::initializer_list<Argument> arguments) const {
        TkTrtValue values[kMostArguments], result;
        size_t count = 0;
        for (Argument const& argument : arguments) values[count++] = argument.value();
        TkTrtStorage* storage = tk_trt_call(object_, key, values, count, &result);
        return storage ? Result(result, this, std::shared_ptr<TkTrtStorage>(storage, tk_trt_release))
                       : Result(result, this);
    }

protected:
    // Logs a failure.
    bool fail(char const* why) const { return call("tensorrt._fail", {why}), false; }

    // Programs hold references to shapes, and see them change.
    Dims const& keep(char const* name, Dims const& dims) const {
        std::lock_guard<std::mutex> lock(mutex_);
        Dims& kept = shapes_.emplace(name ? name : "", dims).first->second;
        if (kept.nbDims != dims.nbDims || !std::equal(dims.d, dims.d + Dims::MAX_DIMS, kept.d)) kept = dims;
        return kept;
    }
    Dims const& keep(int32_t index, Dims const& dims) const { return keep(std::to_string(index).c_str(), dims); }

    template <class Array>
    auto intern(Array array) const -> typename Array::const_pointer {
        std::lock_guard<std::mutex> lock(mutex_);
        return std::get<std::set<Array>>(arrays_).insert(std::move(array)).first->data();
    }

private:
    friend class Result;
    static constexpr size_t kMostArguments = 16;

    TkTrtObject* object_;
    mutable std::mutex mutex_;
    mutable std::map<std::string, Dims> shapes_;
    mutable std::tuple<std::set<std::string>, std::set<std::vector<int32_t>>, std::set<std::vector<int64_t>>> arrays_;
};

// Its functions make the first objects.
inline Handle const& root() {
    static Handle const* const root = new Handle(tk_trt_root(NV_TENSORRT_MAJOR, TENSORKILN_VERSION_IS_CHOSEN));
    return *root;
}

inline TkTrtValue describe(Tag<void>, Handle const* handle) {
    TkTrtValue value = someValue();
    value.object = handle ? handle->tensorkilnObject() : nullptr;
    return value;
}

class Result::Memory : public IHostMemory {
public:
    explicit Memory(Result bytes) : bytes_(std::move(bytes)) {}
    void* data() const override { return const_cast<void*>(bytes_.data()); }
    size_t size() const override { return bytes_.size(); }
    DataType type() const override { return DataType::kINT8; }

private:
    Result bytes_;
};

inline IHostMemory* Result::read(Tag<IHostMemory*>) const { return isNone() ? nullptr : new Memory(*this); }

inline char const* Result::read(Tag<char const*>) const {
    auto const* text = static_cast<char const*>(data());
    return text && owner_ ? owner_->intern(std::string(text)) : text;
}

template <class Integer>
Integer const* Result::keptIntegers() const {
    return isNone() ? nullptr : owner_->intern(integers<Integer>());
}

inline Handle* Result::handle() const {
    if (!value_.object) return static_cast<Handle*>(const_cast<void*>(data()));
    Handle* handle = makeHandle(tk_trt_class(value_.object));
    handle->object_ = value_.object;
    tk_trt_wrap(value_.object, handle, [](void* part) { delete static_cast<Handle*>(part); });
    return handle;
}

}  // namespace detail
}  // namespace nvinfer1
