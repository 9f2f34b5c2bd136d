// Each generation of plugin interface behind the C API's TkPlugin.
#pragma once

#include "plugin_interfaces.h"

namespace nvinfer1 {
namespace detail {

using Status = char const*;
constexpr Status kThrew = "the plugin threw an exception";
constexpr Status kRefusedFormat = "unsupported: the plugin does not take row-major tensors of the network's types";

// A plugin's inputs and then its outputs, in every form that some interface asks for.
class PluginAdapter {
public:
    virtual ~PluginAdapter() = default;

    // Hands this object over.
    TkPlugin release() {
        return {
            this,
            size_t(outputs_),
            perItem_,
            [](void* self, TkSizes* sizes, TkType const* inputs, size_t count, TkType* outputs) {
                return contained(kThrew, [&] { return of(self).findOutputs(sizes, inputs, count, outputs); });
            },
            [](void* self, void const** data, size_t* size) {
                std::string& state = of(self).state_;
                Status status = contained(kThrew, [&] { return state = of(self).state(), Status(nullptr); });
                return *data = state.data(), *size = state.size(), status;
            },
            [](void* self, TkType const* inputs, size_t count, TkType const* outputs, size_t* workspace) {
                return contained(kThrew, [&] { return of(self).adopt(inputs, count, outputs).prepare(*workspace); });
            },
            [](void* self, void const* const* inputs, void* const* outputs, void* workspace, void* stream) {
                return contained(kThrew, [&] {
                    bool failed = of(self).enqueue(inputs, outputs, workspace, static_cast<cudaStream_t>(stream)) != 0;
                    return failed ? "a plugin's enqueue failed" : nullptr;
                });
            },
            [](void* self) { delete &of(self); },
        };
    }

protected:
    // Fills in the outputs' part of `types` and `shapes`.
    virtual Status infer(DataType* types, DimsExprs* shapes, IExprBuilder& builder) = 0;
    virtual Status configure() = 0;
    virtual std::string state() = 0;
    virtual Status prepare(size_t& workspace) = 0;
    virtual int32_t enqueue(void const* const* inputs, void* const* outputs, void* workspace, cudaStream_t stream) = 0;

    int32_t inputs_ = 0, outputs_ = 0;
    bool perItem_ = false;
    std::vector<PluginTensorDesc> plain_;
    std::vector<DynamicPluginTensorDesc> ranged_;

private:
    static PluginAdapter& of(void* self) { return *static_cast<PluginAdapter*>(self); }

    void start(size_t inputs) { inputs_ = int32_t(inputs), plain_.clear(), ranged_.clear(); }

    void append(DataType type, Dims const& dims, Dims const& least, Dims const& most) {
        plain_.push_back({dims, type, TensorFormat::kLINEAR, 1.f});
        ranged_.push_back({plain_.back(), least, most, most});
    }

    PluginAdapter& adopt(TkType const* inputs, size_t count, TkType const* outputs) {
        start(count);
        for (int32_t i = 0; i < inputs_ + outputs_; ++i) {
            TkType const& type = i < inputs_ ? inputs[i] : outputs[i - inputs_];
            append(dataType(type.element), toDims(type.shape), toDims(type.shape), toDims(type.shape));
        }
        return *this;
    }

    Status findOutputs(TkSizes* sizes, TkType const* inputs, size_t count, TkType* outputs) {
        start(count);
        IExprBuilder builder(sizes);
        std::vector<DataType> types(count + outputs_);
        std::vector<DimsExprs> shapes(count + outputs_, DimsExprs{-1, {}});
        for (size_t i = 0; i < count; ++i) {
            types[i] = dataType(inputs[i].element), shapes[i].nbDims = inputs[i].shape.rank;
            for (int32_t axis = 0; axis < shapes[i].nbDims; ++axis)
                shapes[i].d[axis] = builder.numbered(inputs[i].shape.sizes[axis]);
        }
        if (Status failure = infer(types.data(), shapes.data(), builder)) return failure;
        for (size_t i = 0; i < shapes.size(); ++i) {
            if (uint32_t(shapes[i].nbDims) > Dims::MAX_DIMS) return "the plugin gave no shape for an output";
            Dims dims{shapes[i].nbDims, {}}, least = dims, most = dims;
            TkType type{element(types[i]), {dims.nbDims, {}}};
            for (int32_t axis = 0; axis < dims.nbDims; ++axis) {
                IDimensionExpr const* size = shapes[i].d[axis];
                if (!size) return "the plugin left a size unset";
                type.shape.sizes[axis] = size->tensorkilnNumber();
                dims.d[axis] = size->isConstant() ? size->getConstantValue() : -1;
                least.d[axis] = Dims::Size(size->least_);
                most.d[axis] = Dims::Size(std::min<int64_t>(size->most_, INT32_MAX));
            }
            append(types[i], dims, least, most);
            if (i >= count) outputs[i - count] = type;
        }
        return configure();
    }

    std::string state_;
};

class V2Adapter : public PluginAdapter {
public:
    explicit V2Adapter(IPluginV2* plugin) : plugin_(plugin), kind_(plugin->tensorkilnKind()) {
        outputs_ = std::max(plugin->getNbOutputs(), 0), perItem_ = !isDynamic();
    }

    ~V2Adapter() override {
        if (running_ && kind_ != PluginKind::kV2) as<IPluginV2Ext>().detachFromContext();
        if (running_) plugin_->terminate();
        plugin_->destroy();
    }

private:
    template <class Interface>
    Interface& as() const {
        return *static_cast<Interface*>(plugin_);
    }

    bool isDynamic() const { return kind_ == PluginKind::kV2DynamicExt; }

    // The interfaces before the dynamic one see fixed sizes with no batch axis.
    Status infer(DataType* types, DimsExprs* shapes, IExprBuilder& builder) override {
        std::vector<Dims> items(inputs_);
        for (int32_t i = 0; i < inputs_ && !isDynamic(); ++i) {
            items[i].nbDims = shapes[i].nbDims - 1;
            if (items[i].nbDims < 0) return "this kind of plugin needs inputs with a batch axis";
            for (int32_t axis = 0; axis < items[i].nbDims; ++axis) {
                if (!shapes[i].d[axis + 1]->isConstant()) return "dynamic sizes need IPluginV2DynamicExt or IPluginV3";
                items[i].d[axis] = shapes[i].d[axis + 1]->getConstantValue();
            }
        }
        for (int32_t i = 0; i < outputs_; ++i) {
            bool typed = kind_ != PluginKind::kV2;
            types[inputs_ + i] = typed ? as<IPluginV2Ext>().getOutputDataType(i, types, inputs_) : types[0];
            DimsExprs& shape = shapes[inputs_ + i];
            if (isDynamic()) {
                shape = as<IPluginV2DynamicExt>().getOutputDimensions(i, shapes, inputs_, builder);
                continue;
            }
            Dims item = plugin_->getOutputDimensions(i, items.data(), inputs_);
            if (uint32_t(item.nbDims) >= Dims::MAX_DIMS) return "the plugin gave no shape for an output";
            shape = {item.nbDims + 1, {shapes[0].d[0]}};
            for (int32_t axis = 0; axis < item.nbDims; ++axis) shape.d[axis + 1] = builder.constant(item.d[axis]);
        }
        return nullptr;
    }

    Status configure() override {
        std::vector<PluginTensorDesc> all = plain_;
        std::vector<Dims> dims;
        std::vector<DataType> types;
        for (PluginTensorDesc& tensor : all) {
            if (!isDynamic()) tensor.dims = toDims(toShape(tensor.dims), 1);
            dims.push_back(tensor.dims), types.push_back(tensor.type);
        }
        for (int32_t i = 0; i < inputs_ + outputs_; ++i) {
            bool takes = isDynamic()
                             ? as<IPluginV2DynamicExt>().supportsFormatCombination(i, all.data(), inputs_, outputs_)
                         : kind_ == PluginKind::kV2IOExt
                             ? as<IPluginV2IOExt>().supportsFormatCombination(i, all.data(), inputs_, outputs_)
                             : plugin_->supportsFormat(types[0], TensorFormat::kLINEAR);
            if (!takes) return kRefusedFormat;
        }
        int32_t batch = int32_t(ranged_[0].max.d[0]);
        std::unique_ptr<bool[]> broadcast(new bool[all.size()]());
        if (isDynamic())
            as<IPluginV2DynamicExt>().configurePlugin(ranged_.data(), inputs_, &ranged_[inputs_], outputs_);
        else if (kind_ == PluginKind::kV2IOExt)
            as<IPluginV2IOExt>().configurePlugin(all.data(), inputs_, &all[inputs_], outputs_);
        else if (kind_ == PluginKind::kV2Ext)
            as<IPluginV2Ext>().configurePlugin(dims.data(), inputs_, &dims[inputs_], outputs_, types.data(),
                                               &types[inputs_], broadcast.get(), broadcast.get(), TensorFormat::kLINEAR,
                                               batch);
        else
            plugin_->configureWithFormat(dims.data(), inputs_, &dims[inputs_], outputs_, types[0],
                                         TensorFormat::kLINEAR, batch);
        return nullptr;
    }

    std::string state() override {
        std::string bytes(plugin_->getSerializationSize(), '\0');
        plugin_->serialize(&bytes[0]);
        return bytes;
    }

    Status prepare(size_t& workspace) override {
        if (!running_) {
            if (plugin_->initialize() != 0) return "a plugin's initialize failed";
            running_ = true;
            if (kind_ != PluginKind::kV2) as<IPluginV2Ext>().attachToContext(nullptr, nullptr, nullptr);
        }
        if (!isDynamic()) return workspace = plugin_->getWorkspaceSize(int32_t(plain_[0].dims.d[0])), nullptr;
        as<IPluginV2DynamicExt>().configurePlugin(ranged_.data(), inputs_, &ranged_[inputs_], outputs_);
        workspace = as<IPluginV2DynamicExt>().getWorkspaceSize(plain_.data(), inputs_, &plain_[inputs_], outputs_);
        return nullptr;
    }

    int32_t enqueue(void const* const* inputs, void* const* outputs, void* workspace, cudaStream_t stream) override {
        if (!isDynamic()) return plugin_->enqueue(int32_t(plain_[0].dims.d[0]), inputs, outputs, workspace, stream);
        return as<IPluginV2DynamicExt>().enqueue(plain_.data(), &plain_[inputs_], inputs, outputs, workspace, stream);
    }

    IPluginV2* plugin_;
    PluginKind kind_;
    bool running_ = false;
};

inline size_t fieldBytes(PluginField const& field) {
    size_t const sizes[] = {2, 4, 8, 1, 2, 4, 1, sizeof(Dims), 1, 2, 8, 1, 1};
    return field.data && field.length > 0 ? sizes[uint32_t(field.type) % 13] * size_t(field.length) : 0;
}

// Its state is a run of parts, each after its length and padded to eight bytes: the number of outputs and the
// workspace, then each field's name, type and length, and data.
class V3Adapter : public PluginAdapter {
public:
    explicit V3Adapter(IPluginV3* plugin) : plugin_(plugin) { outputs_ = build() ? build()->getNbOutputs() : 0; }

    static V3Adapter* restore(IPluginCreatorV3One& creator, char const* layer, char const* state, size_t size) {
        std::vector<char const*> parts;
        for (size_t at = 0; at + 8 <= size; at += 8 + padded(word(state + at))) parts.push_back(state + at + 8);
        if (parts.size() % 3 != 1) return nullptr;
        std::vector<PluginField> fields;
        for (size_t i = 1; i < parts.size(); i += 3)
            fields.emplace_back(parts[i], parts[i + 2], PluginFieldType(word(parts[i + 1])),
                                int32_t(word(parts[i + 1] + 8)));
        PluginFieldCollection collection{int32_t(fields.size()), fields.data()};
        IPluginV3* plugin = creator.createPlugin(layer, &collection, TensorRTPhase::kRUNTIME);
        if (!plugin) return nullptr;
        V3Adapter* adapter = new V3Adapter(plugin);
        adapter->outputs_ = int32_t(word(parts[0])), adapter->workspace_ = word(parts[0] + 8);
        return adapter;
    }

private:
    static size_t padded(size_t bytes) { return (bytes + 7) / 8 * 8; }

    static uint64_t word(char const* at) {
        uint64_t value;
        return std::memcpy(&value, at, 8), value;
    }

    IPluginV3OneBuild* build() const {
        return static_cast<IPluginV3OneBuild*>(plugin_->getCapabilityInterface(PluginCapabilityType::kBUILD));
    }

    IPluginV3OneRuntime& runtime() const {
        IPluginV3& running = attached_ ? *attached_ : *plugin_;
        return *static_cast<IPluginV3OneRuntime*>(running.getCapabilityInterface(PluginCapabilityType::kRUNTIME));
    }

    Status infer(DataType* types, DimsExprs* shapes, IExprBuilder& builder) override {
        if (!build()) return "the plugin has no build capability";
        if (build()->getOutputDataTypes(types + inputs_, outputs_, types, inputs_)) return "getOutputDataTypes failed";
        std::vector<DimsExprs> const values = shapeInputs(builder);
        if (build()->getOutputShapes(shapes, inputs_, values.data(), int32_t(values.size()), shapes + inputs_, outputs_,
                                     builder))
            return "getOutputShapes failed";
        declareAliases(builder.tensorkilnSizes());
        return nullptr;
    }

    static std::vector<DimsExprs> shapeInputs(IExprBuilder& builder) {
        TkSizes const& sizes = builder.tensorkilnSizes();
        std::vector<DimsExprs> all(sizes.shape_input_count);
        for (size_t i = 0; i < all.size(); ++i) {
            TkShape const& values = sizes.shape_inputs[i];
            all[i].nbDims = values.rank;
            for (int32_t k = 0; k < values.rank; ++k) all[i].d[k] = builder.numbered(values.sizes[k]);
        }
        return all;
    }

    void declareAliases(TkSizes& sizes) const {
#ifdef __cpp_rtti
        auto* aliasing = dynamic_cast<IPluginV3OneBuildV2*>(build());
        for (int32_t output = 0; aliasing && output < outputs_; ++output) {
            int32_t const input = aliasing->getAliasedInput(output);
            if (input >= 0) sizes.alias(&sizes, size_t(output), size_t(input));
        }
#else
        (void)sizes;
#endif
    }

    Status configure() override {
        for (int32_t i = 0; i < inputs_ + outputs_; ++i)
            if (!build()->supportsFormatCombination(i, ranged_.data(), inputs_, outputs_)) return kRefusedFormat;
        if (build()->configurePlugin(ranged_.data(), inputs_, &ranged_[inputs_], outputs_))
            return "configurePlugin failed";
        return workspace_ = build()->getWorkspaceSize(ranged_.data(), inputs_, &ranged_[inputs_], outputs_), nullptr;
    }

    std::string state() override {
        std::string bytes;
        auto put = [&](void const* data, uint64_t size) {
            bytes.append(reinterpret_cast<char const*>(&size), 8);
            if (size) bytes.append(static_cast<char const*>(data), size);
            bytes.resize(padded(bytes.size()));
        };
        uint64_t head[] = {uint64_t(outputs_), workspace_};
        put(head, sizeof head);
        PluginFieldCollection const* collection = runtime().getFieldsToSerialize();
        for (int32_t i = 0; collection && i < collection->nbFields; ++i) {
            PluginField const& field = collection->fields[i];
            uint64_t form[] = {uint64_t(field.type), uint64_t(field.length)};
            put(field.name, std::strlen(field.name) + 1), put(form, sizeof form), put(field.data, fieldBytes(field));
        }
        return bytes;
    }

    Status prepare(size_t& workspace) override {
        if (!attached_) attached_.reset(runtime().attachToContext(&resources_));
        if (!attached_) return "a plugin's attachToContext failed";
        workspace =
            build() ? build()->getWorkspaceSize(ranged_.data(), inputs_, &ranged_[inputs_], outputs_) : workspace_;
        bool failed = runtime().onShapeChange(plain_.data(), inputs_, &plain_[inputs_], outputs_) != 0;
        return failed ? "a plugin's onShapeChange failed" : nullptr;
    }

    int32_t enqueue(void const* const* inputs, void* const* outputs, void* workspace, cudaStream_t stream) override {
        return runtime().enqueue(plain_.data(), &plain_[inputs_], inputs, outputs, workspace, stream);
    }

    IPluginResourceContext resources_;
    std::unique_ptr<IPluginV3> plugin_, attached_;
    uint64_t workspace_ = 0;
};

}  // namespace detail
}  // namespace nvinfer1
