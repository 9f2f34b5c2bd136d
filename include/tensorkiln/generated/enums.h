// crates/trt generates this file from its table. Do not edit it.
#pragma once

#include <cstdint>

namespace nvinfer1 {

template <class Enum>
constexpr int32_t EnumMax() noexcept;

enum class DataType : int32_t {
    kFLOAT = 0,
    kHALF = 1,
    kINT8 = 2,
    kINT32 = 3,
    kBOOL = 4,
    kUINT8 = 5,
    kFP8 = 6,
    kBF16 = 7,
    kINT64 = 8,
    kINT4 = 9,
    kFP4 = 10,
    kE8M0 = 11,
};
template <>
constexpr int32_t EnumMax<DataType>() noexcept { return 12; }

enum class APILanguage : int32_t {
    kCPP = 0,
    kPYTHON = 1,
};
template <>
constexpr int32_t EnumMax<APILanguage>() noexcept { return 2; }

enum class ActivationType : int32_t {
    kRELU = 0,
    kSIGMOID = 1,
    kTANH = 2,
    kLEAKY_RELU = 3,
    kELU = 4,
    kSELU = 5,
    kSOFTSIGN = 6,
    kSOFTPLUS = 7,
    kCLIP = 8,
    kHARD_SIGMOID = 9,
    kSCALED_TANH = 10,
    kTHRESHOLDED_RELU = 11,
    kGELU_ERF = 12,
    kGELU_TANH = 13,
};
template <>
constexpr int32_t EnumMax<ActivationType>() noexcept { return 14; }

enum class AllocatorFlag : int32_t {
    kRESIZABLE = 0,
};
template <>
constexpr int32_t EnumMax<AllocatorFlag>() noexcept { return 1; }

enum class AttentionIOForm : int32_t {
    kPADDED_BHND = 0,
    kPACKED_NHD = 1,
};
template <>
constexpr int32_t EnumMax<AttentionIOForm>() noexcept { return 2; }

enum class AttentionNormalizationOp : int32_t {
    kNONE = 0,
    kSOFTMAX = 1,
};
template <>
constexpr int32_t EnumMax<AttentionNormalizationOp>() noexcept { return 2; }

enum class BoundingBoxFormat : int32_t {
    kCORNER_PAIRS = 0,
    kCENTER_SIZES = 1,
};
template <>
constexpr int32_t EnumMax<BoundingBoxFormat>() noexcept { return 2; }

enum class BuilderFlag : int32_t {
    kFP16 = 0,
    kINT8 = 1,
    kDEBUG = 2,
    kGPU_FALLBACK = 3,
    kREFIT = 4,
    kDISABLE_TIMING_CACHE = 5,
    kTF32 = 6,
    kSPARSE_WEIGHTS = 7,
    kSAFETY_SCOPE = 8,
    kOBEY_PRECISION_CONSTRAINTS = 9,
    kPREFER_PRECISION_CONSTRAINTS = 10,
    kDIRECT_IO = 11,
    kREJECT_EMPTY_ALGORITHMS = 12,
    kVERSION_COMPATIBLE = 13,
    kEXCLUDE_LEAN_RUNTIME = 14,
    kFP8 = 15,
    kERROR_ON_TIMING_CACHE_MISS = 16,
    kBF16 = 17,
    kDISABLE_COMPILATION_CACHE = 18,
    kSTRIP_PLAN = 19,
    kREFIT_IDENTICAL = 20,
    kWEIGHT_STREAMING = 21,
    kINT4 = 22,
    kREFIT_INDIVIDUAL = 23,
    kSTRICT_NANS = 24,
    kMONITOR_MEMORY = 25,
    kFP4 = 26,
    kEDITABLE_TIMING_CACHE = 27,
    kDISTRIBUTIVE_INDEPENDENCE = 28,
    kSTRICT_TYPES = 29,
    kENABLE_TACTIC_HEURISTIC = 30,
    kWEIGHTLESS = 19,
};
template <>
constexpr int32_t EnumMax<BuilderFlag>() noexcept { return 31; }

enum class CalibrationAlgoType : int32_t {
    kLEGACY_CALIBRATION = 0,
    kENTROPY_CALIBRATION = 1,
    kENTROPY_CALIBRATION_2 = 2,
    kMINMAX_CALIBRATION = 3,
};
template <>
constexpr int32_t EnumMax<CalibrationAlgoType>() noexcept { return 4; }

enum class CausalMaskKind : int32_t {
    kNONE = 0,
    kUPPER_LEFT = 1,
    kLOWER_RIGHT = 2,
};
template <>
constexpr int32_t EnumMax<CausalMaskKind>() noexcept { return 3; }

enum class CollectiveOperation : int32_t {
    kALL_REDUCE = 0,
    kALL_GATHER = 1,
    kBROADCAST = 2,
    kREDUCE = 3,
    kREDUCE_SCATTER = 4,
    kALL_TO_ALL = 5,
    kGATHER = 6,
    kSCATTER = 7,
};
template <>
constexpr int32_t EnumMax<CollectiveOperation>() noexcept { return 8; }

enum class CumulativeOperation : int32_t {
    kSUM = 0,
};
template <>
constexpr int32_t EnumMax<CumulativeOperation>() noexcept { return 1; }

enum class DeviceType : int32_t {
    kGPU = 0,
    kDLA = 1,
};
template <>
constexpr int32_t EnumMax<DeviceType>() noexcept { return 2; }

enum class DimensionOperation : int32_t {
    kSUM = 0,
    kPROD = 1,
    kMAX = 2,
    kMIN = 3,
    kSUB = 4,
    kEQUAL = 5,
    kLESS = 6,
    kFLOOR_DIV = 7,
    kCEIL_DIV = 8,
};
template <>
constexpr int32_t EnumMax<DimensionOperation>() noexcept { return 9; }

enum class DimensionType : int32_t {
    kSPATIAL = 0,
    kCHANNEL = 1,
    kINDEX = 2,
    kSEQUENCE = 3,
};
template <>
constexpr int32_t EnumMax<DimensionType>() noexcept { return 4; }

enum class ElementWiseOperation : int32_t {
    kSUM = 0,
    kPROD = 1,
    kMAX = 2,
    kMIN = 3,
    kSUB = 4,
    kDIV = 5,
    kPOW = 6,
    kFLOOR_DIV = 7,
    kAND = 8,
    kOR = 9,
    kXOR = 10,
    kEQUAL = 11,
    kGREATER = 12,
    kLESS = 13,
};
template <>
constexpr int32_t EnumMax<ElementWiseOperation>() noexcept { return 14; }

enum class EngineCapability : int32_t {
    kSTANDARD = 0,
    kSAFETY = 1,
    kDLA_STANDALONE = 2,
    kDEFAULT = 0,
    kSAFE_GPU = 1,
    kSAFE_DLA = 2,
};
template <>
constexpr int32_t EnumMax<EngineCapability>() noexcept { return 3; }

enum class EngineStat : int32_t {
    kTOTAL_WEIGHTS_SIZE = 0,
    kSTRIPPED_WEIGHTS_SIZE = 1,
};
template <>
constexpr int32_t EnumMax<EngineStat>() noexcept { return 2; }

enum class ErrorCode : int32_t {
    kSUCCESS = 0,
    kUNSPECIFIED_ERROR = 1,
    kINTERNAL_ERROR = 2,
    kINVALID_ARGUMENT = 3,
    kINVALID_CONFIG = 4,
    kFAILED_ALLOCATION = 5,
    kFAILED_INITIALIZATION = 6,
    kFAILED_EXECUTION = 7,
    kFAILED_COMPUTATION = 8,
    kINVALID_STATE = 9,
    kUNSUPPORTED_STATE = 10,
};
template <>
constexpr int32_t EnumMax<ErrorCode>() noexcept { return 11; }

enum class ExecutionContextAllocationStrategy : int32_t {
    kSTATIC = 0,
    kON_PROFILE_CHANGE = 1,
    kUSER_MANAGED = 2,
};
template <>
constexpr int32_t EnumMax<ExecutionContextAllocationStrategy>() noexcept { return 3; }

enum class FillOperation : int32_t {
    kLINSPACE = 0,
    kRANDOM_UNIFORM = 1,
    kRANDOM_NORMAL = 2,
};
template <>
constexpr int32_t EnumMax<FillOperation>() noexcept { return 3; }

enum class GatherMode : int32_t {
    kDEFAULT = 0,
    kELEMENT = 1,
    kND = 2,
};
template <>
constexpr int32_t EnumMax<GatherMode>() noexcept { return 3; }

enum class HardwareCompatibilityLevel : int32_t {
    kNONE = 0,
    kAMPERE_PLUS = 1,
    kSAME_COMPUTE_CAPABILITY = 2,
};
template <>
constexpr int32_t EnumMax<HardwareCompatibilityLevel>() noexcept { return 3; }

enum class InterpolationMode : int32_t {
    kNEAREST = 0,
    kLINEAR = 1,
    kCUBIC = 2,
};
template <>
constexpr int32_t EnumMax<InterpolationMode>() noexcept { return 3; }

enum class KVCacheMode : int32_t {
    kLINEAR = 0,
};
template <>
constexpr int32_t EnumMax<KVCacheMode>() noexcept { return 1; }

enum class LayerInformationFormat : int32_t {
    kONELINE = 0,
    kJSON = 1,
};
template <>
constexpr int32_t EnumMax<LayerInformationFormat>() noexcept { return 2; }

enum class LayerType : int32_t {
    kCONVOLUTION = 0,
    kCAST = 1,
    kACTIVATION = 2,
    kPOOLING = 3,
    kLRN = 4,
    kSCALE = 5,
    kSOFTMAX = 6,
    kDECONVOLUTION = 7,
    kCONCATENATION = 8,
    kELEMENTWISE = 9,
    kPLUGIN = 10,
    kUNARY = 11,
    kPADDING = 12,
    kSHUFFLE = 13,
    kREDUCE = 14,
    kTOPK = 15,
    kGATHER = 16,
    kMATRIX_MULTIPLY = 17,
    kRAGGED_SOFTMAX = 18,
    kCONSTANT = 19,
    kIDENTITY = 20,
    kPLUGIN_V2 = 21,
    kSLICE = 22,
    kSHAPE = 23,
    kPARAMETRIC_RELU = 24,
    kRESIZE = 25,
    kTRIP_LIMIT = 26,
    kRECURRENCE = 27,
    kITERATOR = 28,
    kLOOP_OUTPUT = 29,
    kSELECT = 30,
    kFILL = 31,
    kQUANTIZE = 32,
    kDEQUANTIZE = 33,
    kCONDITION = 34,
    kCONDITIONAL_INPUT = 35,
    kCONDITIONAL_OUTPUT = 36,
    kSCATTER = 37,
    kEINSUM = 38,
    kASSERTION = 39,
    kONE_HOT = 40,
    kNON_ZERO = 41,
    kGRID_SAMPLE = 42,
    kNMS = 43,
    kREVERSE_SEQUENCE = 44,
    kNORMALIZATION = 45,
    kPLUGIN_V3 = 46,
    kSQUEEZE = 47,
    kUNSQUEEZE = 48,
    kCUMULATIVE = 49,
    kDYNAMIC_QUANTIZE = 50,
    kATTENTION_INPUT = 51,
    kATTENTION_OUTPUT = 52,
    kROTARY_EMBEDDING = 53,
    kKV_CACHE_UPDATE = 54,
    kMOE = 55,
    kDIST_COLLECTIVE = 56,
    kFULLY_CONNECTED = 57,
    kONNX = 58,
    kRNN_V2 = 59,
    kKVCACHE_UPDATE = 54,
};
template <>
constexpr int32_t EnumMax<LayerType>() noexcept { return 60; }

enum class LoopOutput : int32_t {
    kLAST_VALUE = 0,
    kCONCATENATE = 1,
    kREVERSE = 2,
};
template <>
constexpr int32_t EnumMax<LoopOutput>() noexcept { return 3; }

enum class MatrixOperation : int32_t {
    kNONE = 0,
    kTRANSPOSE = 1,
    kVECTOR = 2,
};
template <>
constexpr int32_t EnumMax<MatrixOperation>() noexcept { return 3; }

enum class MemoryPoolType : int32_t {
    kWORKSPACE = 0,
    kDLA_MANAGED_SRAM = 1,
    kDLA_LOCAL_DRAM = 2,
    kDLA_GLOBAL_DRAM = 3,
    kTACTIC_DRAM = 4,
    kTACTIC_SHARED_MEMORY = 5,
};
template <>
constexpr int32_t EnumMax<MemoryPoolType>() noexcept { return 6; }

enum class MoEActType : int32_t {
    kNONE = 0,
    kSILU = 1,
};
template <>
constexpr int32_t EnumMax<MoEActType>() noexcept { return 2; }

enum class NetworkDefinitionCreationFlag : int32_t {
    kEXPLICIT_BATCH = 0,
    kSTRONGLY_TYPED = 1,
    kPREFER_JIT_PYTHON_PLUGINS = 2,
    kPREFER_AOT_PYTHON_PLUGINS = 3,
    kEXPLICIT_PRECISION = 4,
};
template <>
constexpr int32_t EnumMax<NetworkDefinitionCreationFlag>() noexcept { return 5; }

enum class OptProfileSelector : int32_t {
    kMIN = 0,
    kOPT = 1,
    kMAX = 2,
};
template <>
constexpr int32_t EnumMax<OptProfileSelector>() noexcept { return 3; }

enum class PaddingMode : int32_t {
    kEXPLICIT_ROUND_DOWN = 0,
    kEXPLICIT_ROUND_UP = 1,
    kSAME_UPPER = 2,
    kSAME_LOWER = 3,
    kCAFFE_ROUND_DOWN = 4,
    kCAFFE_ROUND_UP = 5,
};
template <>
constexpr int32_t EnumMax<PaddingMode>() noexcept { return 6; }

enum class PluginCapabilityType : int32_t {
    kCORE = 0,
    kBUILD = 1,
    kRUNTIME = 2,
};
template <>
constexpr int32_t EnumMax<PluginCapabilityType>() noexcept { return 3; }

enum class PluginCreatorVersion : int32_t {
    kV1 = 0,
    kV1_PYTHON = 64,
};
template <>
constexpr int32_t EnumMax<PluginCreatorVersion>() noexcept { return 65; }

enum class PluginFieldType : int32_t {
    kFLOAT16 = 0,
    kFLOAT32 = 1,
    kFLOAT64 = 2,
    kINT8 = 3,
    kINT16 = 4,
    kINT32 = 5,
    kCHAR = 6,
    kDIMS = 7,
    kUNKNOWN = 8,
    kBF16 = 9,
    kINT64 = 10,
    kFP8 = 11,
    kINT4 = 12,
    kFP4 = 13,
};
template <>
constexpr int32_t EnumMax<PluginFieldType>() noexcept { return 14; }

enum class PluginVersion : int32_t {
    kV2 = 0,
    kV2_EXT = 1,
    kV2_IOEXT = 2,
    kV2_DYNAMICEXT = 3,
    kV2_DYNAMICEXT_PYTHON = 67,
};
template <>
constexpr int32_t EnumMax<PluginVersion>() noexcept { return 68; }

enum class PoolingType : int32_t {
    kMAX = 0,
    kAVERAGE = 1,
    kMAX_AVERAGE_BLEND = 2,
};
template <>
constexpr int32_t EnumMax<PoolingType>() noexcept { return 3; }

enum class PreviewFeature : int32_t {
    kPROFILE_SHARING_0806 = 0,
    kALIASED_PLUGIN_IO_10_03 = 1,
    kRUNTIME_ACTIVATION_RESIZE_10_10 = 2,
    kMULTIDEVICE_RUNTIME_10_16 = 3,
    kFASTER_DYNAMIC_SHAPES_0805 = 4,
    kDISABLE_EXTERNAL_TACTIC_SOURCES_FOR_CORE_0805 = 5,
};
template <>
constexpr int32_t EnumMax<PreviewFeature>() noexcept { return 6; }

enum class ProfilingVerbosity : int32_t {
    kLAYER_NAMES_ONLY = 0,
    kNONE = 1,
    kDETAILED = 2,
    kDEFAULT = 0,
    kVERBOSE = 2,
};
template <>
constexpr int32_t EnumMax<ProfilingVerbosity>() noexcept { return 3; }

enum class QuantizationFlag : int32_t {
    kCALIBRATE_BEFORE_FUSION = 0,
};
template <>
constexpr int32_t EnumMax<QuantizationFlag>() noexcept { return 1; }

enum class RNNDirection : int32_t {
    kUNIDIRECTION = 0,
    kBIDIRECTION = 1,
};
template <>
constexpr int32_t EnumMax<RNNDirection>() noexcept { return 2; }

enum class RNNGateType : int32_t {
    kINPUT = 0,
    kOUTPUT = 1,
    kFORGET = 2,
    kUPDATE = 3,
    kRESET = 4,
    kCELL = 5,
    kHIDDEN = 6,
};
template <>
constexpr int32_t EnumMax<RNNGateType>() noexcept { return 7; }

enum class RNNInputMode : int32_t {
    kLINEAR = 0,
    kSKIP = 1,
};
template <>
constexpr int32_t EnumMax<RNNInputMode>() noexcept { return 2; }

enum class RNNOperation : int32_t {
    kRELU = 0,
    kTANH = 1,
    kLSTM = 2,
    kGRU = 3,
};
template <>
constexpr int32_t EnumMax<RNNOperation>() noexcept { return 4; }

enum class ReduceOperation : int32_t {
    kSUM = 0,
    kPROD = 1,
    kMAX = 2,
    kMIN = 3,
    kAVG = 4,
    kNONE = 5,
};
template <>
constexpr int32_t EnumMax<ReduceOperation>() noexcept { return 6; }

enum class ResizeCoordinateTransformation : int32_t {
    kALIGN_CORNERS = 0,
    kASYMMETRIC = 1,
    kHALF_PIXEL = 2,
};
template <>
constexpr int32_t EnumMax<ResizeCoordinateTransformation>() noexcept { return 3; }

enum class ResizeRoundMode : int32_t {
    kHALF_UP = 0,
    kHALF_DOWN = 1,
    kFLOOR = 2,
    kCEIL = 3,
};
template <>
constexpr int32_t EnumMax<ResizeRoundMode>() noexcept { return 4; }

enum class ResizeSelector : int32_t {
    kFORMULA = 0,
    kUPPER = 1,
};
template <>
constexpr int32_t EnumMax<ResizeSelector>() noexcept { return 2; }

enum class RuntimePlatform : int32_t {
    kSAME_AS_BUILD = 0,
    kWINDOWS_AMD64 = 1,
};
template <>
constexpr int32_t EnumMax<RuntimePlatform>() noexcept { return 2; }

enum class SampleMode : int32_t {
    kSTRICT_BOUNDS = 0,
    kWRAP = 1,
    kCLAMP = 2,
    kFILL = 3,
    kREFLECT = 4,
    kDEFAULT = 0,
};
template <>
constexpr int32_t EnumMax<SampleMode>() noexcept { return 5; }

enum class ScaleMode : int32_t {
    kUNIFORM = 0,
    kCHANNEL = 1,
    kELEMENTWISE = 2,
};
template <>
constexpr int32_t EnumMax<ScaleMode>() noexcept { return 3; }

enum class ScatterMode : int32_t {
    kELEMENT = 0,
    kND = 1,
};
template <>
constexpr int32_t EnumMax<ScatterMode>() noexcept { return 2; }

enum class SeekPosition : int32_t {
    kSET = 0,
    kCUR = 1,
    kEND = 2,
};
template <>
constexpr int32_t EnumMax<SeekPosition>() noexcept { return 3; }

enum class SerializationFlag : int32_t {
    kEXCLUDE_WEIGHTS = 0,
    kEXCLUDE_LEAN_RUNTIME = 1,
    kINCLUDE_REFIT = 2,
};
template <>
constexpr int32_t EnumMax<SerializationFlag>() noexcept { return 3; }

enum class TacticSource : int32_t {
    kCUBLAS = 0,
    kCUBLAS_LT = 1,
    kCUDNN = 2,
    kEDGE_MASK_CONVOLUTIONS = 3,
    kJIT_CONVOLUTIONS = 4,
};
template <>
constexpr int32_t EnumMax<TacticSource>() noexcept { return 5; }

enum class TempfileControlFlag : int32_t {
    kALLOW_IN_MEMORY_FILES = 0,
    kALLOW_TEMPORARY_FILES = 1,
};
template <>
constexpr int32_t EnumMax<TempfileControlFlag>() noexcept { return 2; }

enum class TensorFormat : int32_t {
    kLINEAR = 0,
    kCHW2 = 1,
    kHWC8 = 2,
    kCHW4 = 3,
    kCHW16 = 4,
    kCHW32 = 5,
    kDHWC8 = 6,
    kCDHW32 = 7,
    kHWC = 8,
    kDLA_LINEAR = 9,
    kDLA_HWC4 = 10,
    kHWC16 = 11,
    kDHWC = 12,
    kNCHW = 0,
    kNC2HW2 = 1,
    kNHWC8 = 2,
};
template <>
constexpr int32_t EnumMax<TensorFormat>() noexcept { return 13; }

enum class TensorIOMode : int32_t {
    kNONE = 0,
    kINPUT = 1,
    kOUTPUT = 2,
};
template <>
constexpr int32_t EnumMax<TensorIOMode>() noexcept { return 3; }

enum class TensorLocation : int32_t {
    kDEVICE = 0,
    kHOST = 1,
};
template <>
constexpr int32_t EnumMax<TensorLocation>() noexcept { return 2; }

enum class TensorRTPhase : int32_t {
    kBUILD = 0,
    kRUNTIME = 1,
};
template <>
constexpr int32_t EnumMax<TensorRTPhase>() noexcept { return 2; }

enum class TilingOptimizationLevel : int32_t {
    kNONE = 0,
    kFAST = 1,
    kMODERATE = 2,
    kFULL = 3,
};
template <>
constexpr int32_t EnumMax<TilingOptimizationLevel>() noexcept { return 4; }

enum class TopKOperation : int32_t {
    kMAX = 0,
    kMIN = 1,
};
template <>
constexpr int32_t EnumMax<TopKOperation>() noexcept { return 2; }

enum class TripLimit : int32_t {
    kCOUNT = 0,
    kWHILE = 1,
};
template <>
constexpr int32_t EnumMax<TripLimit>() noexcept { return 2; }

enum class UnaryOperation : int32_t {
    kEXP = 0,
    kLOG = 1,
    kSQRT = 2,
    kRECIP = 3,
    kABS = 4,
    kNEG = 5,
    kSIN = 6,
    kCOS = 7,
    kTAN = 8,
    kSINH = 9,
    kCOSH = 10,
    kASIN = 11,
    kACOS = 12,
    kATAN = 13,
    kASINH = 14,
    kACOSH = 15,
    kATANH = 16,
    kCEIL = 17,
    kFLOOR = 18,
    kERF = 19,
    kNOT = 20,
    kSIGN = 21,
    kROUND = 22,
    kISINF = 23,
    kISNAN = 24,
};
template <>
constexpr int32_t EnumMax<UnaryOperation>() noexcept { return 25; }

enum class WeightsRole : int32_t {
    kKERNEL = 0,
    kBIAS = 1,
    kSHIFT = 2,
    kSCALE = 3,
    kCONSTANT = 4,
    kANY = 5,
};
template <>
constexpr int32_t EnumMax<WeightsRole>() noexcept { return 6; }

}  // namespace nvinfer1

namespace nvonnxparser {

template <class Enum>
constexpr int32_t EnumMax() noexcept;

enum class ErrorCode : int32_t {
    kSUCCESS = 0,
    kINTERNAL_ERROR = 1,
    kMEM_ALLOC_FAILED = 2,
    kMODEL_DESERIALIZE_FAILED = 3,
    kINVALID_VALUE = 4,
    kINVALID_GRAPH = 5,
    kINVALID_NODE = 6,
    kUNSUPPORTED_GRAPH = 7,
    kUNSUPPORTED_NODE = 8,
    kUNSUPPORTED_NODE_ATTR = 9,
    kUNSUPPORTED_NODE_INPUT = 10,
    kUNSUPPORTED_NODE_DATATYPE = 11,
    kUNSUPPORTED_NODE_DYNAMIC = 12,
    kUNSUPPORTED_NODE_SHAPE = 13,
    kREFIT_FAILED = 14,
};
template <>
constexpr int32_t EnumMax<ErrorCode>() noexcept { return 15; }

enum class OnnxParserFlag : int32_t {
    kNATIVE_INSTANCENORM = 0,
    kENABLE_UINT8_AND_ASYMMETRIC_QUANTIZATION_DLA = 1,
    kREPORT_CAPABILITY_DLA = 2,
    kENABLE_PLUGIN_OVERRIDE = 3,
    kADJUST_FOR_DLA = 4,
};
template <>
constexpr int32_t EnumMax<OnnxParserFlag>() noexcept { return 5; }

}  // namespace nvonnxparser
