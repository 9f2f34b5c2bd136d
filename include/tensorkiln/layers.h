// Tensors and layers. A layer keeps its settings here, and hands them to the network whenever one changes.
#pragma once

#include <cfloat>
#include <locale>
#include <sstream>
#include <type_traits>

#include "plugin_interfaces.h"

namespace nvinfer1 {

class ITensor;

namespace detail {

// What a network shares with its tensors, layers and parser.
struct Graph : Reporter {
    explicit Graph(ILogger& logger) : Reporter(logger), owner(shared(tk_network_create(), tk_network_free)) {}

    TkNetwork* native() const { return owner.get(); }
    ITensor* tensor(int64_t number);
    // -1 for absent weights.
    int64_t weight(Weights const& weights) const {
        if (weights.count == 0) return -1;
        return checked(tk_network_add_weight(native(), element(weights.type), weights.values, size_t(weights.count)));
    }

    std::shared_ptr<TkNetwork> owner;
    std::map<int64_t, std::shared_ptr<ITensor>> tensors;
    bool isParsed = false, isCaffe = false;
    // The greatest magnitude of tensors, for INT8.
    std::map<ITensor const*, float> ranges;
};

// A setting of a layer: its JSON, and the value for its getter.
struct Setting {
    Setting() = default;
    Setting(bool value) : json(value ? "true" : "false"), number(value) {}
    Setting(float value) : json(text(value)), number(value) {}
    Setting(Dims const& value) : json(list(value.d, value.nbDims)), dims(value) {}
    Setting(Permutation const& value) : json(list(value.order, Dims::MAX_DIMS)) {
        std::copy(value.order, value.order + Dims::MAX_DIMS, dims.d);
    }
    Setting(float const* values, int32_t count)
        : json(list(values, count)), floats(values, values + std::max(count, 0)) {}
    template <class T, class = std::enable_if_t<std::is_integral<T>::value || std::is_enum<T>::value>>
    Setting(T value) : json(std::to_string(int64_t(value))), number(double(int64_t(value))) {}
    Setting(char const* value) : json(detail::quoted(value)), words(value) {}

    static std::string text(float value) {
        std::ostringstream out;
        out.imbue(std::locale::classic()), out.precision(9);
        return out << std::max(-FLT_MAX, std::min(value, FLT_MAX)), out.str();
    }

    template <class T>
    static std::string list(T const* values, int32_t count) {
        std::string items;
        for (int32_t i = 0; i < count && i < Dims::MAX_DIMS; ++i) items += (i ? "," : "") + Setting(values[i]).json;
        return "[" + items + "]";
    }

    std::string json = "null";
    double number = 0;
    Dims dims{0, {}};
    std::vector<float> floats;
    std::string words;
};

using Settings = std::map<std::string, Setting>;

inline std::string toJson(Settings const& settings) {
    std::string members;
    for (auto const& setting : settings)
        members += (members.empty() ? "\"" : ",\"") + setting.first + "\":" + setting.second.json;
    return "{" + members + "}";
}

}  // namespace detail

class ITensor {
public:
    ITensor(detail::Graph& graph, int64_t number) : graph_(graph), number_(number) {}

    char const* getName() const { return detail::kept(name_, tk_tensor_name(graph_.native(), number_)); }
    void setName(char const* name) { graph_.checked(tk_tensor_set_name(graph_.native(), number_, name)); }
    DataType getType() const { return detail::dataType(describe().element); }
    void setType(DataType type) {
        graph_.checked(tk_tensor_set_element_type(graph_.native(), number_, detail::element(type)));
    }
    // A reference, since programs keep pointers into it.
    Dims const& getDimensions() const { return dims_ = detail::toDims(describe().shape); }

    void setDimensions(Dims const& dims) {
        TkShape shape = detail::toShape(dims);
        graph_.checked(tk_tensor_set_shape(graph_.native(), number_, &shape));
    }

    bool isNetworkInput() const { return isAmong(tk_network_input); }
    bool isNetworkOutput() const { return isAmong(tk_network_output); }
    bool isShapeTensor() const { return false; }
    bool isExecutionTensor() const { return true; }
    TensorLocation getLocation() const { return TensorLocation::kDEVICE; }
    TensorFormats getAllowedFormats() const { return formats_; }
    bool setDynamicRange(float min, float max) { return graph_.ranges[this] = std::max(-min, max), true; }
    bool dynamicRangeIsSet() const { return graph_.ranges.count(this) != 0; }
    // Ranges are symmetric.
    float getDynamicRangeMin() const { return -getDynamicRangeMax(); }
    float getDynamicRangeMax() const { return dynamicRangeIsSet() ? graph_.ranges.at(this) : 0; }
    void resetDynamicRange() { graph_.ranges.erase(this); }

    void setLocation(TensorLocation location) {
        if (location != getLocation()) graph_.fail("unsupported: setLocation(kHOST); tensors are in device memory");
    }

    void setAllowedFormats(TensorFormats formats) {
        if (graph_.checked(tk_tensor_set_formats(graph_.native(), number_, formats))) formats_ = formats;
    }

    // A number that the library refuses, for a tensor of another network.
    int64_t numberIn(detail::Graph const& graph) const { return &graph == &graph_ ? number_ : INT64_MAX; }

private:
    TkType describe() const {
        TkType type{TK_F32, {-1, {}}};
        return graph_.checked(tk_tensor_type(graph_.native(), number_, &type)), type;
    }

    bool isAmong(int64_t (*at)(TkNetwork const*, size_t)) const {
        size_t index = 0;
        while (at(graph_.native(), index) >= 0 && at(graph_.native(), index) != number_) ++index;
        return at(graph_.native(), index) == number_;
    }

    detail::Graph& graph_;
    int64_t number_;
    mutable std::string name_;
    mutable Dims dims_;
    TensorFormats formats_ = 1;
};

inline ITensor* detail::Graph::tensor(int64_t number) {
    if (number < 0) return nullptr;
    if (!tensors[number]) tensors[number] = std::make_shared<ITensor>(*this, number);
    return tensors[number].get();
}

class ILayer {
public:
    ILayer(detail::Graph& graph, size_t position, detail::Settings settings, std::map<int32_t, Weights> weights)
        : graph_(graph), position_(position), settings_(std::move(settings)), weights_(std::move(weights)) {}
    virtual ~ILayer() = default;

    LayerType getType() const { return LayerType(tk_layer_kind(graph_.native(), position_)); }
    char const* getName() const { return detail::kept(name_, tk_layer_name(graph_.native(), position_)); }
    void setName(char const* name) { graph_.checked(tk_layer_set_name(graph_.native(), position_, name)); }
    char const* getMetadata() const { return metadata_.c_str(); }
    void setMetadata(char const* metadata) {
        detail::kept(metadata_, metadata);
        graph_.noEffect("ILayer::setMetadata", "an engine does not keep it");
    }
    ITensor* getOutput(int32_t index) const {
        return graph_.tensor(tk_layer_output(graph_.native(), position_, size_t(index)));
    }
    void setInput(int32_t index, ITensor& tensor) { weights_.erase(index), connect(index, tensor.numberIn(graph_)); }

    // Weights do not count as inputs.
    ITensor* getInput(int32_t index) const {
        return weights_.count(index) ? nullptr
                                     : graph_.tensor(tk_layer_input(graph_.native(), position_, size_t(index)));
    }

    int32_t getNbInputs() const {
        int32_t count = int32_t(tk_layer_input_count(graph_.native(), position_));
        while (count > 0 && !getInput(count - 1)) --count;
        return count;
    }

    int32_t getNbOutputs() const {
        int32_t count = 0;
        while (getOutput(count)) ++count;
        return count;
    }

    void setPrecision(DataType type) { setType(kCompute, type); }
    DataType getPrecision() const { return precisionIsSet() ? types_.at(kCompute) : DataType::kFLOAT; }
    bool precisionIsSet() const { return outputTypeIsSet(kCompute); }
    void resetPrecision() { resetOutputType(kCompute); }
    DataType getOutputType(int32_t index) const {
        return outputTypeIsSet(index) ? types_.at(index) : getOutput(index)->getType();
    }
    bool outputTypeIsSet(int32_t index) const { return types_.count(index) != 0; }
    void resetOutputType(int32_t index) { types_.erase(index), typesChanged(); }

    // On an identity layer, this is how programs cast before there was a cast layer.
    void setOutputType(int32_t index, DataType type) {
        if (!settings_.empty() && (getType() == LayerType::kIDENTITY || getType() == LayerType::kCAST))
            settings_["op"] = "Cast", change("to", detail::element(type));
        setType(index, type);
    }

protected:
    bool isOwn() const {
        return !settings_.empty() ||
               graph_.fail(std::string("unsupported: the weights and changed settings of the parsed layer ") +
                           getName());
    }

    void change(char const* key, detail::Setting const& value) {
        if (!isOwn()) return;
        settings_[key] = value;
        graph_.checked(tk_layer_set_op(graph_.native(), position_, detail::toJson(settings_).c_str()));
    }

    detail::Setting setting(char const* key) const {
        if (!settings_.empty()) return isSet(key) ? settings_.at(key) : detail::Setting();
        TkShape values{};
        graph_.checked(tk_layer_parsed_setting(graph_.native(), position_, key, &values));
        detail::Setting parsed(detail::toDims(values));
        return parsed.number = double(values.sizes[0]), parsed;
    }

    // A parsed layer has all of its settings.
    bool isSet(char const* key) const { return settings_.empty() || settings_.count(key) != 0; }
    int32_t defaultAxis() const { return std::max(getInput(0)->getDimensions().nbDims - 3, 0); }
    Weights weights(int32_t index) const { return isOwn() && weights_.count(index) ? weights_.at(index) : Weights{}; }
    void setWeightsAt(int32_t index, Weights const& weights) {
        if (isOwn()) weights_[index] = weights, connect(index, graph_.weight(weights));
    }

    mutable std::string text_;

private:
    enum : int32_t { kCompute = -1 };

    void connect(int32_t index, int64_t tensor) {
        graph_.checked(tk_layer_set_input(graph_.native(), position_, uint16_t(index), tensor));
    }

    void setType(int32_t index, DataType type) { types_[index] = type, typesChanged(); }

    void typesChanged() {
        int32_t widest = 0;
        for (DataType type : {DataType::kBF16, DataType::kHALF, DataType::kFLOAT})
            for (auto const& entry : types_)
                if (entry.second == type) widest = detail::element(type);
        tk_layer_set_precision(graph_.native(), position_, widest);
    }

    detail::Graph& graph_;
    size_t position_;
    // Empty for a parsed layer.
    detail::Settings settings_;
    std::map<int32_t, Weights> weights_;
    std::map<int32_t, DataType> types_;
    std::string metadata_;
    mutable std::string name_;
};

#define TK_LAYER(Name, Base, members) \
    class Name : public Base {        \
        using Parent = Base;          \
                                      \
    public:                           \
        using Parent::Parent;         \
        members                       \
    };
#define TK_NUMBER(Type, Name, key)                     \
    void set##Name(Type value) { change(key, value); } \
    Type get##Name() const { return Type(int64_t(setting(key).number)); }
#define TK_FLOAT(Name, key)                             \
    void set##Name(float value) { change(key, value); } \
    float get##Name() const { return float(setting(key).number); }
#define TK_DIMS(Name, key)                                    \
    void set##Name(Dims const& value) { change(key, value); } \
    Dims get##Name() const { return setting(key).dims; }
// A setting for any number of axes, and its older form for two.
#define TK_WINDOW(Name, key)                                    \
    TK_DIMS(Name##Nd, key)                                      \
    void set##Name(Dims const& value) { set##Name##Nd(value); } \
    DimsHW get##Name() const { return {get##Name##Nd().d[0], get##Name##Nd().d[1]}; }
#define TK_WEIGHTS(Name, index)                                          \
    void set##Name(Weights const& value) { setWeightsAt(index, value); } \
    Weights get##Name() const { return weights(index); }

namespace detail {

class Windowed : public ILayer {
public:
    using ILayer::ILayer;
    TK_WINDOW(Stride, "strides")
    TK_DIMS(PrePadding, "pre_padding")
    TK_DIMS(PostPadding, "post_padding")
    TK_NUMBER(PaddingMode, PaddingMode, "padding_mode")
    void setPaddingNd(Dims const& padding) { setPrePadding(padding), setPostPadding(padding); }
    Dims getPaddingNd() const { return getPrePadding(); }
    void setPadding(Dims const& padding) { setPaddingNd(padding); }
    DimsHW getPadding() const { return {getPaddingNd().d[0], getPaddingNd().d[1]}; }
};

TK_LAYER(Weighted, Windowed,
         TK_WINDOW(KernelSize, "size") TK_WINDOW(Dilation, "dilations") TK_NUMBER(int64_t, NbOutputMaps, "maps")
             TK_NUMBER(int64_t, NbGroups, "groups") TK_WEIGHTS(KernelWeights, 1) TK_WEIGHTS(BiasWeights, 2))

}  // namespace detail

TK_LAYER(IConvolutionLayer, detail::Weighted, )
TK_LAYER(IDeconvolutionLayer, detail::Weighted, )
TK_LAYER(IPoolingLayer, detail::Windowed,
         TK_NUMBER(PoolingType, PoolingType, "kind") TK_WINDOW(WindowSize, "size")
             TK_NUMBER(bool, AverageCountExcludesPadding, "average_excludes_padding"))
TK_LAYER(IFullyConnectedLayer, ILayer,
         TK_NUMBER(int32_t, NbOutputChannels, "maps") TK_WEIGHTS(KernelWeights, 1) TK_WEIGHTS(BiasWeights, 2))
TK_LAYER(IActivationLayer, ILayer,
         TK_NUMBER(ActivationType, ActivationType, "kind") TK_FLOAT(Alpha, "alpha") TK_FLOAT(Beta, "beta"))
TK_LAYER(IScaleLayer, ILayer,
         TK_NUMBER(ScaleMode, Mode, "mode") TK_NUMBER(int32_t, ChannelAxis, "axis") TK_WEIGHTS(Shift, 1)
             TK_WEIGHTS(Scale, 2) TK_WEIGHTS(Power, 3))
TK_LAYER(IElementWiseLayer, ILayer, TK_NUMBER(ElementWiseOperation, Operation, "kind"))
TK_LAYER(IUnaryLayer, ILayer, TK_NUMBER(UnaryOperation, Operation, "kind"))
TK_LAYER(IConstantLayer, ILayer, TK_DIMS(Dimensions, "shape") TK_WEIGHTS(Weights, 0))
TK_LAYER(ISliceLayer, ILayer,
         TK_DIMS(Start, "start") TK_DIMS(Size, "size") TK_DIMS(Stride, "stride") TK_NUMBER(SampleMode, Mode, "mode"))
TK_LAYER(IReduceLayer, ILayer,
         TK_NUMBER(ReduceOperation, Operation, "kind") TK_NUMBER(uint32_t, ReduceAxes, "axes")
             TK_NUMBER(bool, KeepDimensions, "keep_dims"))
TK_LAYER(ITopKLayer, ILayer,
         TK_NUMBER(TopKOperation, Operation, "kind") TK_NUMBER(int32_t, K, "k") TK_NUMBER(uint32_t, ReduceAxes, "axes"))
TK_LAYER(IGatherLayer, ILayer, TK_NUMBER(int32_t, GatherAxis, "axis") TK_NUMBER(GatherMode, Mode, "mode"))
TK_LAYER(IPaddingLayer, ILayer, TK_WINDOW(PrePadding, "pre_padding") TK_WINDOW(PostPadding, "post_padding"))
TK_LAYER(IQuantizeLayer, ILayer, TK_NUMBER(int32_t, Axis, "axis"))
TK_LAYER(IDequantizeLayer, ILayer, TK_NUMBER(int32_t, Axis, "axis"))
TK_LAYER(ILRNLayer, ILayer,
         TK_NUMBER(int64_t, WindowSize, "size") TK_FLOAT(Alpha, "alpha") TK_FLOAT(Beta, "beta") TK_FLOAT(K, "k"))
TK_LAYER(IShapeLayer, ILayer, )
TK_LAYER(IIdentityLayer, ILayer, )
TK_LAYER(ISelectLayer, ILayer, )
TK_LAYER(IParametricReLULayer, ILayer, )
TK_LAYER(IPluginV2Layer, ILayer, )
TK_LAYER(IPluginV3Layer, ILayer, )

class INormalizationLayer : public ILayer {
public:
    using ILayer::ILayer;
    TK_FLOAT(Epsilon, "epsilon")
    TK_NUMBER(uint32_t, Axes, "axes")
    TK_NUMBER(int64_t, NbGroups, "groups")
    // Norms always compute in FP32, which satisfies any precision asked for.
    void setComputePrecision(DataType) {}
    DataType getComputePrecision() const { return DataType::kFLOAT; }
};

class IEinsumLayer : public ILayer {
public:
    using ILayer::ILayer;
    bool setEquation(char const* equation) { return change("equation", equation), true; }
    char const* getEquation() const { return detail::kept(text_, setting("equation").words.c_str()); }
};

class ICastLayer : public ILayer {
public:
    using ILayer::ILayer;
    void setToType(DataType type) { change("to", detail::element(type)); }
    DataType getToType() const { return detail::dataType(int32_t(setting("to").number)); }
};

class IMatrixMultiplyLayer : public ILayer {
public:
    using ILayer::ILayer;
    void setOperation(int32_t index, MatrixOperation op) { change(index ? "right" : "left", op); }
    MatrixOperation getOperation(int32_t index) const {
        return MatrixOperation(int32_t(setting(index ? "right" : "left").number));
    }
};

class IConcatenationLayer : public ILayer {
public:
    using ILayer::ILayer;
    void setAxis(int32_t axis) { change("axis", axis); }
    int32_t getAxis() const { return isSet("axis") ? int32_t(setting("axis").number) : defaultAxis(); }
};

class ISoftMaxLayer : public ILayer {
public:
    using ILayer::ILayer;
    void setAxes(uint32_t axes) { change("axes", axes); }
    uint32_t getAxes() const { return isSet("axes") ? uint32_t(setting("axes").number) : 1u << defaultAxis(); }
};

class IShuffleLayer : public ILayer {
public:
    using ILayer::ILayer;
    TK_DIMS(ReshapeDimensions, "shape")
    TK_NUMBER(bool, ZeroIsPlaceholder, "zero_is_placeholder")
    void setFirstTranspose(Permutation const& order) { change("first_transpose", order); }
    void setSecondTranspose(Permutation const& order) { change("second_transpose", order); }
    Permutation getFirstTranspose() const { return permutation("first_transpose"); }
    Permutation getSecondTranspose() const { return permutation("second_transpose"); }

private:
    Permutation permutation(char const* key) const {
        Permutation result;
        for (int32_t i = 0; i < Dims::MAX_DIMS; ++i) result.order[i] = isSet(key) ? int32_t(setting(key).dims.d[i]) : i;
        return result;
    }
};

class IResizeLayer : public ILayer {
public:
    using ILayer::ILayer;
    TK_DIMS(OutputDimensions, "shape")
    TK_NUMBER(InterpolationMode, ResizeMode, "mode")
    TK_NUMBER(ResizeCoordinateTransformation, CoordinateTransformation, "transformation")
    TK_NUMBER(ResizeRoundMode, NearestRounding, "rounding")
    TK_FLOAT(CubicCoeff, "cubic_coefficient")
    void setScales(float const* scales, int32_t count) { change("scales", {scales, count}); }
    int32_t getScales(int32_t room, float* scales) const {
        std::vector<float> const own = setting("scales").floats;
        if (scales && room >= int32_t(own.size())) std::copy(own.begin(), own.end(), scales);
        return int32_t(own.size());
    }
    void setAlignCorners(bool align) { setCoordinateTransformation(ResizeCoordinateTransformation(!align)); }
    bool getAlignCorners() const {
        return getCoordinateTransformation() == ResizeCoordinateTransformation::kALIGN_CORNERS;
    }
};

#undef TK_LAYER
#undef TK_NUMBER
#undef TK_FLOAT
#undef TK_DIMS
#undef TK_WINDOW
#undef TK_WEIGHTS

}  // namespace nvinfer1
