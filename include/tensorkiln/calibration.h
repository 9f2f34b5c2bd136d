// INT8 calibrators.
#pragma once

#include "network.h"

namespace nvinfer1 {

class IInt8Calibrator {
public:
    virtual ~IInt8Calibrator() = default;
    virtual int32_t getBatchSize() const = 0;
    virtual bool getBatch(void* bindings[], char const* names[], int32_t nbBindings) = 0;
    virtual void const* readCalibrationCache(size_t& length) = 0;
    virtual void writeCalibrationCache(void const* cache, size_t length) = 0;
    virtual CalibrationAlgoType getAlgorithm() = 0;
};

namespace detail {

template <CalibrationAlgoType kAlgorithm>
class Calibrator : public IInt8Calibrator {
public:
    CalibrationAlgoType getAlgorithm() override { return kAlgorithm; }
};

// Gives the configuration the calibrator's cache, or else its batches. `shapeOf` gives an input's shape in a batch.
template <class ShapeOf>
bool calibrate(IInt8Calibrator& calibrator, TkDevice* device, INetworkDefinition const& network, TkConfig* config,
               ShapeOf shapeOf) {
    Graph const& graph = *network.graph();
    CalibrationAlgoType algorithm = calibrator.getAlgorithm();
    tk_config_set(config, "calibration_method",
                  algorithm == CalibrationAlgoType::kMINMAX_CALIBRATION   ? 0
                  : algorithm == CalibrationAlgoType::kLEGACY_CALIBRATION ? 1
                                                                          : 2);
    if (algorithm == CalibrationAlgoType::kLEGACY_CALIBRATION)
        graph.noEffect("A legacy calibrator's quantile and cutoff", "the percentile is fixed");
    size_t length = 0;
    auto const* stored = static_cast<char const*>(calibrator.readCalibrationCache(length));
    if (stored && length)
        return graph.checked(tk_config_read_calibration_cache(config, std::string(stored, length).c_str()));

    std::vector<char const*> names;
    std::vector<TkType> types;
    for (int32_t i = 0; ITensor* input = network.getInput(i); ++i) {
        TkShape shape = toShape(shapeOf(*input));
        if (network.hasImplicitBatchDimension()) {
            if (!graph.isCaffe && shape.rank++ < Dims::MAX_DIMS)
                std::rotate(shape.sizes, shape.sizes + shape.rank - 1, shape.sizes + shape.rank);
            shape.sizes[0] = calibrator.getBatchSize();
        }
        names.push_back(input->getName()), types.push_back({element(input->getType()), shape});
    }
    std::vector<void*> addresses(names.size());
    bool any = false;
    for (; calibrator.getBatch(addresses.data(), names.data(), int32_t(names.size())); any = true)
        if (!graph.checked(
                tk_config_add_calibration_batch(config, device, types.data(), addresses.data(), names.size())))
            return false;
    if (!any) return true;
    TkLogger callbacks = graph.callbacks();
    char const* made = graph.checked(tk_calibrate(device, network.native(), config, &callbacks));
    if (!made) return false;
    std::string cache = made;
    calibrator.writeCalibrationCache(cache.data(), cache.size());
    return graph.checked(tk_config_read_calibration_cache(config, cache.c_str()));
}

}  // namespace detail

class IInt8EntropyCalibrator : public detail::Calibrator<CalibrationAlgoType::kENTROPY_CALIBRATION> {};
class IInt8EntropyCalibrator2 : public detail::Calibrator<CalibrationAlgoType::kENTROPY_CALIBRATION_2> {};
class IInt8MinMaxCalibrator : public detail::Calibrator<CalibrationAlgoType::kMINMAX_CALIBRATION> {};

// It calibrates by a percentile of tensorkiln's choice, so these four are never called.
class IInt8LegacyCalibrator : public detail::Calibrator<CalibrationAlgoType::kLEGACY_CALIBRATION> {
public:
    virtual double getQuantile() const = 0;
    virtual double getRegressionCutoff() const = 0;
    virtual void const* readHistogramCache(size_t& length) = 0;
    virtual void writeHistogramCache(void const* cache, size_t length) = 0;
};

}  // namespace nvinfer1
