// The ONNX parser.
#pragma once

#include <deque>

#include "NvInfer.h"

namespace nvonnxparser {

enum class ErrorCode : int32_t {
    kSUCCESS,
    kINTERNAL_ERROR,
    kMEM_ALLOC_FAILED,
    kMODEL_DESERIALIZE_FAILED,
    kINVALID_VALUE,
    kINVALID_GRAPH,
    kINVALID_NODE,
    kUNSUPPORTED_GRAPH,
    kUNSUPPORTED_NODE,
    kUNSUPPORTED_NODE_ATTR,
    kUNSUPPORTED_NODE_INPUT,
    kUNSUPPORTED_NODE_DATATYPE,
    kUNSUPPORTED_NODE_DYNAMIC,
    kUNSUPPORTED_NODE_SHAPE,
    kREFIT_FAILED
};

// It asks for what always holds: instance normalization needs no plugin.
enum class OnnxParserFlag : int32_t { kNATIVE_INSTANCENORM };
using OnnxParserFlags = uint32_t;

class IParserError {
public:
    IParserError(TkNetwork const* network, size_t index, char const* description, int64_t node, bool unsupported)
        : description_(description),
          name_(tk_network_parser_error_node(network, index, false)),
          operator_(tk_network_parser_error_node(network, index, true)),
          node_(int32_t(node)),
          unsupported_(unsupported) {}

    char const* desc() const { return description_.c_str(); }
    int32_t node() const { return node_; }
    char const* nodeName() const { return name_.c_str(); }
    char const* nodeOperator() const { return operator_.c_str(); }
    char const* file() const { return "tensorkiln"; }
    int32_t line() const { return 0; }
    char const* func() const { return "parse"; }

    ErrorCode code() const {
        if (node_ < 0) return unsupported_ ? ErrorCode::kUNSUPPORTED_GRAPH : ErrorCode::kMODEL_DESERIALIZE_FAILED;
        return unsupported_ ? ErrorCode::kUNSUPPORTED_NODE : ErrorCode::kINVALID_NODE;
    }

private:
    std::string description_, name_, operator_;
    int32_t node_;
    bool unsupported_;
};

class IParser : public nvinfer1::detail::Owned {
public:
    IParser(nvinfer1::INetworkDefinition& network, nvinfer1::ILogger& logger)
        : graph_(network.graph()), reporter_(logger) {}

    bool parse(void const* model, size_t size, char const* path = nullptr) {
        return finish(tk_network_parse_onnx(graph_->native(), model, size, path));
    }

    bool parseFromFile(char const* path, int32_t) { return finish(tk_network_parse_onnx_file(graph_->native(), path)); }
    bool supportsOperator(char const* name) const { return tk_supports_operator(name); }
    int32_t getNbErrors() const { return int32_t(errors_.size()); }
    IParserError const* getError(int32_t index) const {
        return uint32_t(index) < errors_.size() ? &errors_[index] : nullptr;
    }
    void clearErrors() { errors_.clear(); }
    void setFlags(OnnxParserFlags flags) { flags_ = flags; }
    OnnxParserFlags getFlags() const { return flags_; }
    void setFlag(OnnxParserFlag flag) { flags_ |= 1u << uint32_t(flag); }
    void clearFlag(OnnxParserFlag flag) { flags_ &= ~(1u << uint32_t(flag)); }
    bool getFlag(OnnxParserFlag flag) const { return flags_ >> uint32_t(flag) & 1; }

private:
    bool finish(bool parsed) {
        reporter_.checked(parsed);
        if (flags_ & ~(1u << uint32_t(OnnxParserFlag::kNATIVE_INSTANCENORM)))
            reporter_.noEffect("A parser flag", "tensorkiln has no such mode");
        graph_->isParsed = true, errors_.clear();
        int64_t node = 0;
        bool unsupported = false;
        while (char const* text = tk_network_parser_error(graph_->native(), errors_.size(), &node, &unsupported))
            errors_.emplace_back(graph_->native(), errors_.size(), text, node, unsupported);
        if (parsed && NV_TENSORRT_MAJOR < 10) narrowIndices(tk_network_input), narrowIndices(tk_network_output);
        return parsed;
    }

    // Before version 10, a model's 64-bit inputs and outputs were 32-bit.
    void narrowIndices(int64_t (*at)(TkNetwork const*, size_t)) {
        TkType type;
        for (size_t i = 0; at(graph_->native(), i) >= 0; ++i)
            if (tk_tensor_type(graph_->native(), at(graph_->native(), i), &type) && type.element == TK_I64)
                tk_tensor_set_element_type(graph_->native(), at(graph_->native(), i), TK_I32);
    }

    std::shared_ptr<nvinfer1::detail::Graph> graph_;
    nvinfer1::detail::Reporter reporter_;
    std::deque<IParserError> errors_;
    OnnxParserFlags flags_ = 1;
};

inline IParser* createParser(nvinfer1::INetworkDefinition& network, nvinfer1::ILogger& logger) {
    return new IParser(network, logger);
}

}  // namespace nvonnxparser
