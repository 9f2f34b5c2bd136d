// What plugins implement: IPluginV2 and its extensions, IPluginV3, and their creators.
// Plugins see row-major tensors in the network's own types.
//
// Programs and plugin libraries pass these objects to each other, and may be of different releases. So no class here
// ever gains a virtual method or a base.
#pragma once

#include "basics.h"

// Later interfaces reuse the names of earlier ones with other arguments.
#ifdef __GNUC__
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Woverloaded-virtual"
#endif

namespace nvinfer1 {

class PluginField {
public:
    PluginField(char const* name_ = nullptr, void const* data_ = nullptr,
                PluginFieldType type_ = PluginFieldType::kUNKNOWN, int32_t length_ = 0)
        : name(name_), data(data_), type(type_), length(length_) {}
    char const* name;
    void const* data;
    PluginFieldType type;
    int32_t length;
};

struct PluginFieldCollection {
    int32_t nbFields;
    PluginField const* fields;
};

struct PluginTensorDesc {
    Dims dims;
    DataType type;
    TensorFormat format;
    float scale;
};

struct DynamicPluginTensorDesc {
    PluginTensorDesc desc;
    Dims min, max, opt;
};

class IDimensionExpr {
public:
    bool isConstant() const { return least_ == most_; }
    Dims::Size getConstantValue() const { return isConstant() ? Dims::Size(least_) : INT32_MIN; }
    bool isSizeTensor() const { return number_ >= kSizeTensorMark; }

    // The number that TkSizes knows it by.
    int64_t tensorkilnNumber() const { return number_ % kSizeTensorMark; }

    // This is added to the number of a size tensor, since the class may not gain a member.
    static constexpr int64_t kSizeTensorMark = int64_t(1) << 62;
    int64_t number_, least_, most_;
};

class DimsExprs {
public:
    int32_t nbDims;
    IDimensionExpr const* d[Dims::MAX_DIMS];
};

class IExprBuilder {
public:
    explicit IExprBuilder(TkSizes* sizes) : sizes_(sizes) {}

    IDimensionExpr const* constant(int64_t value) { return numbered(sizes_->constant(sizes_, value)); }

    IDimensionExpr const* operation(DimensionOperation op, IDimensionExpr const& a, IDimensionExpr const& b) {
        return numbered(sizes_->combine(sizes_, int32_t(op), a.tensorkilnNumber(), b.tensorkilnNumber()));
    }

    // Nothing is tuned for the usual size.
    IDimensionExpr const* declareSizeTensor(int32_t outputIndex, IDimensionExpr const&, IDimensionExpr const& upper) {
        int64_t const number = sizes_->size_tensor(sizes_, uint32_t(outputIndex), upper.tensorkilnNumber());
        if (number < 0) return nullptr;
        numbered(number);
        made_[number].number_ += IDimensionExpr::kSizeTensorMark;
        return &made_[number];
    }

    TkSizes& tensorkilnSizes() const { return *sizes_; }

    IDimensionExpr const* numbered(int64_t number) {
        IDimensionExpr& size = made_[number];
        sizes_->bounds(sizes_, size.number_ = number, &size.least_, &size.most_);
        return &size;
    }

private:
    TkSizes* sizes_;
    std::map<int64_t, IDimensionExpr> made_;
};

namespace detail {
enum class PluginKind { kV2, kV2Ext, kV2IOExt, kV2DynamicExt, kStandard };
}

class IPluginV2 {
public:
    virtual ~IPluginV2() = default;
    virtual int32_t getTensorRTVersion() const { return NV_TENSORRT_VERSION; }
    virtual char const* getPluginType() const = 0;
    virtual char const* getPluginVersion() const = 0;
    virtual int32_t getNbOutputs() const = 0;
    virtual Dims getOutputDimensions(int32_t, Dims const*, int32_t) { return detail::invalidDims(); }
    virtual bool supportsFormat(DataType, PluginFormat) const { return true; }
    virtual void configureWithFormat(Dims const*, int32_t, Dims const*, int32_t, DataType, PluginFormat, int32_t) {}
    virtual int32_t initialize() { return 0; }
    virtual void terminate() {}
    virtual size_t getWorkspaceSize(int32_t) const { return 0; }
    // Version 7's form of the next.
    virtual int32_t enqueue(int32_t, void const* const*, void**, void*, cudaStream_t) { return -1; }
    virtual int32_t enqueue(int32_t batchSize, void const* const* inputs, void* const* outputs, void* workspace,
                            cudaStream_t stream) {
        return enqueue(batchSize, inputs, const_cast<void**>(outputs), workspace, stream);
    }
    virtual size_t getSerializationSize() const = 0;
    virtual void serialize(void* buffer) const = 0;
    virtual void destroy() = 0;
    virtual IPluginV2* clone() const = 0;
    virtual void setPluginNamespace(char const*) {}
    virtual char const* getPluginNamespace() const { return ""; }

    virtual detail::PluginKind tensorkilnKind() const { return detail::PluginKind::kV2; }
};

class IPluginV2Ext : public IPluginV2 {
public:
    virtual DataType getOutputDataType(int32_t index, DataType const* inputTypes, int32_t nbInputs) const = 0;
    virtual bool isOutputBroadcastAcrossBatch(int32_t, bool const*, int32_t) const { return false; }
    virtual bool canBroadcastInputAcrossBatch(int32_t) const { return false; }
    virtual void configurePlugin(Dims const*, int32_t, Dims const*, int32_t, DataType const*, DataType const*,
                                 bool const*, bool const*, PluginFormat, int32_t) {}
    // All three are null: tensorkiln has no cuDNN or cuBLAS.
    virtual void attachToContext(cudnnContext*, cublasContext*, IGpuAllocator*) {}
    virtual void detachFromContext() {}
    IPluginV2Ext* clone() const override = 0;

    detail::PluginKind tensorkilnKind() const override { return detail::PluginKind::kV2Ext; }
};

class IPluginV2IOExt : public IPluginV2Ext {
public:
    virtual void configurePlugin(PluginTensorDesc const* in, int32_t nbInput, PluginTensorDesc const* out,
                                 int32_t nbOutput) = 0;
    virtual bool supportsFormatCombination(int32_t pos, PluginTensorDesc const* inOut, int32_t nbInputs,
                                           int32_t nbOutputs) const = 0;

    detail::PluginKind tensorkilnKind() const override { return detail::PluginKind::kV2IOExt; }
};

class IPluginV2DynamicExt : public IPluginV2Ext {
public:
    IPluginV2DynamicExt* clone() const override = 0;
    virtual DimsExprs getOutputDimensions(int32_t outputIndex, DimsExprs const* inputs, int32_t nbInputs,
                                          IExprBuilder& exprBuilder) = 0;
    virtual bool supportsFormatCombination(int32_t pos, PluginTensorDesc const* inOut, int32_t nbInputs,
                                           int32_t nbOutputs) = 0;
    virtual void configurePlugin(DynamicPluginTensorDesc const* in, int32_t nbInputs,
                                 DynamicPluginTensorDesc const* out, int32_t nbOutputs) = 0;
    virtual size_t getWorkspaceSize(PluginTensorDesc const* inputs, int32_t nbInputs, PluginTensorDesc const* outputs,
                                    int32_t nbOutputs) const = 0;
    virtual int32_t enqueue(PluginTensorDesc const* inputDesc, PluginTensorDesc const* outputDesc,
                            void const* const* inputs, void* const* outputs, void* workspace, cudaStream_t stream) = 0;

    detail::PluginKind tensorkilnKind() const override { return detail::PluginKind::kV2DynamicExt; }
};

class IPluginResourceContext {
public:
    IGpuAllocator* getGpuAllocator() const { return nullptr; }
    IErrorRecorder* getErrorRecorder() const { return nullptr; }
};

class IPluginCapability {
public:
    virtual ~IPluginCapability() = default;
};

class IPluginV3 {
public:
    InterfaceInfo getInterfaceInfo() const { return {"PLUGIN", 1, 0}; }
    virtual ~IPluginV3() = default;
    virtual IPluginCapability* getCapabilityInterface(PluginCapabilityType type) = 0;
    virtual IPluginV3* clone() = 0;
};

class IPluginV3OneCore : public IPluginCapability {
public:
    InterfaceInfo getInterfaceInfo() const { return {"PLUGIN_V3ONE_CORE", 1, 0}; }
    virtual char const* getPluginName() const = 0;
    virtual char const* getPluginVersion() const = 0;
    virtual char const* getPluginNamespace() const = 0;
};

class IPluginV3OneBuild : public IPluginCapability {
public:
    InterfaceInfo getInterfaceInfo() const { return {"PLUGIN_V3ONE_BUILD", 1, 0}; }
    virtual int32_t configurePlugin(DynamicPluginTensorDesc const* in, int32_t nbInputs,
                                    DynamicPluginTensorDesc const* out, int32_t nbOutputs) = 0;
    virtual int32_t getOutputDataTypes(DataType* outputTypes, int32_t nbOutputs, DataType const* inputTypes,
                                       int32_t nbInputs) const = 0;
    virtual int32_t getOutputShapes(DimsExprs const* inputs, int32_t nbInputs, DimsExprs const* shapeInputs,
                                    int32_t nbShapeInputs, DimsExprs* outputs, int32_t nbOutputs,
                                    IExprBuilder& exprBuilder) = 0;
    virtual bool supportsFormatCombination(int32_t pos, DynamicPluginTensorDesc const* inOut, int32_t nbInputs,
                                           int32_t nbOutputs) = 0;
    virtual int32_t getNbOutputs() const = 0;
    virtual size_t getWorkspaceSize(DynamicPluginTensorDesc const*, int32_t, DynamicPluginTensorDesc const*,
                                    int32_t) const {
        return 0;
    }
    // A plugin's tactics are not timed: it runs with its default.
    virtual int32_t getValidTactics(int32_t*, int32_t) { return 0; }
    virtual int32_t getNbTactics() { return 0; }
    virtual char const* getTimingCacheID() { return nullptr; }
    virtual int32_t getFormatCombinationLimit() { return 1; }
    virtual char const* getMetadataString() { return nullptr; }
};

class IPluginV3OneBuildV2 : public IPluginV3OneBuild {
public:
    virtual int32_t getAliasedInput(int32_t) { return -1; }
};

class IPluginV3OneRuntime : public IPluginCapability {
public:
    InterfaceInfo getInterfaceInfo() const { return {"PLUGIN_V3ONE_RUNTIME", 1, 0}; }
    virtual int32_t setTactic(int32_t) { return 0; }
    virtual int32_t onShapeChange(PluginTensorDesc const* in, int32_t nbInputs, PluginTensorDesc const* out,
                                  int32_t nbOutputs) = 0;
    virtual int32_t enqueue(PluginTensorDesc const* inputDesc, PluginTensorDesc const* outputDesc,
                            void const* const* inputs, void* const* outputs, void* workspace, cudaStream_t stream) = 0;
    virtual IPluginV3* attachToContext(IPluginResourceContext* context) = 0;
    virtual PluginFieldCollection const* getFieldsToSerialize() = 0;
};

class IPluginCreatorInterface {
public:
    virtual ~IPluginCreatorInterface() = default;
    virtual char const* getPluginName() const = 0;
    virtual char const* getPluginVersion() const = 0;
    virtual PluginFieldCollection const* getFieldNames() = 0;
    virtual char const* getPluginNamespace() const { return ""; }

    InterfaceInfo getInterfaceInfo() const {
        return {tensorkilnIsV3() ? "PLUGIN CREATOR_V3ONE" : "PLUGIN CREATOR_V1", 1, 0};
    }
    APILanguage getAPILanguage() const { return APILanguage::kCPP; }

    virtual bool tensorkilnIsV3() const = 0;
};

class IPluginCreator : public IPluginCreatorInterface {
public:
    virtual int32_t getTensorRTVersion() const { return NV_TENSORRT_VERSION; }
    virtual IPluginV2* createPlugin(char const* name, PluginFieldCollection const* fc) = 0;
    virtual IPluginV2* deserializePlugin(char const* name, void const* serialData, size_t serialLength) = 0;
    virtual void setPluginNamespace(char const*) {}

    bool tensorkilnIsV3() const final { return false; }
};

class IPluginCreatorV3One : public IPluginCreatorInterface {
public:
    virtual IPluginV3* createPlugin(char const* name, PluginFieldCollection const* fc, TensorRTPhase phase) = 0;

    bool tensorkilnIsV3() const final { return true; }
};

}  // namespace nvinfer1

#ifdef __GNUC__
#pragma GCC diagnostic pop
#endif
