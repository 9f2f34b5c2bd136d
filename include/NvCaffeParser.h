// The Caffe parser. The network's tensors show their batch axis, as -1; an engine with an implicit batch hides it.
#pragma once

#include <fstream>
#include <iostream>
#include <iterator>

#include "NvInfer.h"

namespace nvcaffeparser1 {

class IBlobNameToTensor {
public:
    nvinfer1::ITensor* find(char const* name) const {
        return network->call("INetworkDefinition._find_tensor", {name}).as<nvinfer1::ITensor*>();
    }

    nvinfer1::INetworkDefinition const* network = nullptr;
};

class IBinaryProtoBlob : public nvinfer1::detail::Owned {
public:
    IBinaryProtoBlob(float const* values, TkShape const& shape) : dims_(1, 1, 1, 1) {
        size_t count = 1;
        for (int32_t axis = 0; axis < shape.rank; ++axis)
            count *= size_t(dims_.d[4 - shape.rank + axis] = nvinfer1::Dims::Size(shape.sizes[axis]));
        values_.assign(values, values + count);
    }

    void const* getData() const { return values_.data(); }
    nvinfer1::DimsNCHW getDimensions() const { return dims_; }
    nvinfer1::DataType getDataType() const { return nvinfer1::DataType::kFLOAT; }

private:
    std::vector<float> values_;
    nvinfer1::DimsNCHW dims_;
};

class ICaffeParser : public nvinfer1::detail::Owned {
public:
    // The builder's flags decide the weights' type.
    IBlobNameToTensor const* parse(char const* deploy, char const* model, nvinfer1::INetworkDefinition& network,
                                   nvinfer1::DataType type) {
        std::string text, weights;
        for (auto file : {std::make_pair(deploy, &text), std::make_pair(model, &weights)})
            if (file.first && !read(file.first, *file.second))
                return network.call("tensorrt._fail", {(std::string("cannot read ") + file.first).c_str()}), nullptr;
        return parseBuffers(text.data(), text.size(), model ? weights.data() : nullptr, weights.size(), network, type);
    }

    IBlobNameToTensor const* parseBuffers(void const* deploy, size_t deploySize, void const* model, size_t modelSize,
                                          nvinfer1::INetworkDefinition& network, nvinfer1::DataType) {
        blobs_.network = &network;
        auto const parsed = network.call("INetworkDefinition._parse_caffe", {{deploy, deploySize}, {model, modelSize}});
        return parsed.as<bool>() ? &blobs_ : nullptr;
    }

    // This parser has no logger, so a failure goes to standard error.
    IBinaryProtoBlob* parseBinaryProto(char const* path) {
        std::string bytes;
        TkShape shape{};
        bool found = read(path, bytes);
        auto const* values = found ? tk_read_caffe_blob(bytes.data(), bytes.size(), &shape) : nullptr;
        if (values && shape.rank <= 4) return new IBinaryProtoBlob(values, shape);
        std::cerr << path << ": "
                  << (!found   ? "cannot read it"
                      : values ? "it has over four axes"
                               : tk_last_error())
                  << '\n';
        return nullptr;
    }

private:
    static bool read(char const* path, std::string& bytes) {
        return nvinfer1::detail::contained(false, [&] {
            std::ifstream file(path, std::ios::binary);
            return bytes.assign(std::istreambuf_iterator<char>(file), {}), file.is_open();
        });
    }

    IBlobNameToTensor blobs_;
};

inline ICaffeParser* createCaffeParser() { return new ICaffeParser; }

// There is no protobuf library to shut down.
inline void shutdownProtobufLibrary() {}

}  // namespace nvcaffeparser1
