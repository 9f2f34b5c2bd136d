//! TensorRT's enumerations, with the numbers of version 10. Names that version lacks have spare ones.

use tensorkiln::{DType, Result};

use crate::Value;

pub struct Enum {
    /// The name in Python and, after a bar, in C++ if that differs. A dash there leaves it to hand-written code.
    names: &'static str,
    /// Numbered from 0. `A=B` is another name for the earlier `B`, and `A=5` has that number.
    members: &'static str,
}

impl Enum {
    pub fn name(&self) -> &'static str {
        self.names.split('|').next().unwrap_or_default()
    }

    pub(crate) fn cpp_name(&self) -> &'static str {
        self.names.rsplit('|').next().unwrap_or_default()
    }

    pub(crate) fn members(&self) -> impl Iterator<Item = (&'static str, i64)> {
        self.members.split_whitespace().zip(0..).map(|(member, position)| match member.split_once('=') {
            Some((name, other)) => (name, other.parse().unwrap_or_else(|_| self.number(other))),
            None => (member, position),
        })
    }

    /// # Panics
    /// If there is no such member, which is a mistake in the table.
    pub(crate) fn number(&self, name: &str) -> i64 {
        let found = self.members().find(|member| member.0 == name);
        found.unwrap_or_else(|| panic!("{} has no member {name}", self.name())).1
    }

    pub(crate) fn name_of(&self, number: i64) -> Option<&'static str> {
        self.members().find(|member| member.1 == number).map(|member| member.0)
    }

    /// The mask with a bit for each of these members.
    pub(crate) fn mask(&self, names: &str) -> i64 {
        names.split_whitespace().fold(0, |mask, name| mask | 1 << self.number(name))
    }
}

pub(crate) fn find(name: &str) -> Option<&'static Enum> {
    ENUMS.iter().find(|choices| choices.name() == name)
}

/// # Panics
/// If there is no such enumeration, which is a mistake in the table.
pub(crate) fn named(name: &str) -> &'static Enum {
    find(name).unwrap_or_else(|| panic!("there is no enumeration {name}"))
}

pub(crate) fn choice(name: &str, member: &str) -> Value {
    Value::Enum(named(name), named(name).number(member))
}

/// ONNX's number for each `DataType`.
pub(crate) const ONNX_TYPES: [i32; 12] = [1, 10, 3, 6, 9, 2, 17, 16, 7, 22, 23, 24];

pub(crate) fn dtype(data_type: i64) -> Result<DType> {
    let found = ONNX_TYPES.get(data_type as usize).and_then(|&number| DType::from_number(number));
    found.ok_or_else(|| invalid!("{data_type} is not a DataType"))
}

pub(crate) fn data_type(dtype: DType) -> Result<Value> {
    let number = ONNX_TYPES.iter().position(|&number| number == dtype.number());
    let number = number.ok_or_else(|| unsupported!("TensorRT's API has no name for the type {dtype}"))?;
    Ok(Value::Enum(named("DataType"), number as i64))
}

const fn choices(names: &'static str, members: &'static str) -> Enum {
    Enum { names, members }
}

pub(crate) static ENUMS: &[Enum] = &[
    choices("DataType", "FLOAT HALF INT8 INT32 BOOL UINT8 FP8 BF16 INT64 INT4 FP4 E8M0"),
    choices("Severity|-", "INTERNAL_ERROR ERROR WARNING INFO VERBOSE"),
    choices("APILanguage", "CPP PYTHON"),
    choices(
        "ActivationType",
        "RELU SIGMOID TANH LEAKY_RELU ELU SELU SOFTSIGN SOFTPLUS CLIP HARD_SIGMOID SCALED_TANH \
         THRESHOLDED_RELU GELU_ERF GELU_TANH",
    ),
    choices("AllocatorFlag", "RESIZABLE"),
    choices("AttentionIOForm", "PADDED_BHND PACKED_NHD"),
    choices("AttentionNormalizationOp", "NONE SOFTMAX"),
    choices("BoundingBoxFormat", "CORNER_PAIRS CENTER_SIZES"),
    choices(
        "BuilderFlag",
        "FP16 INT8 DEBUG GPU_FALLBACK REFIT DISABLE_TIMING_CACHE TF32 SPARSE_WEIGHTS SAFETY_SCOPE \
         OBEY_PRECISION_CONSTRAINTS PREFER_PRECISION_CONSTRAINTS DIRECT_IO REJECT_EMPTY_ALGORITHMS VERSION_COMPATIBLE \
         EXCLUDE_LEAN_RUNTIME FP8 ERROR_ON_TIMING_CACHE_MISS BF16 DISABLE_COMPILATION_CACHE STRIP_PLAN REFIT_IDENTICAL \
         WEIGHT_STREAMING INT4 REFIT_INDIVIDUAL STRICT_NANS MONITOR_MEMORY FP4 EDITABLE_TIMING_CACHE \
         DISTRIBUTIVE_INDEPENDENCE STRICT_TYPES ENABLE_TACTIC_HEURISTIC WEIGHTLESS=STRIP_PLAN",
    ),
    choices("CalibrationAlgoType", "LEGACY_CALIBRATION ENTROPY_CALIBRATION ENTROPY_CALIBRATION_2 MINMAX_CALIBRATION"),
    choices("CausalMaskKind", "NONE UPPER_LEFT LOWER_RIGHT"),
    choices("CollectiveOperation", "ALL_REDUCE ALL_GATHER BROADCAST REDUCE REDUCE_SCATTER ALL_TO_ALL GATHER SCATTER"),
    choices("CumulativeOperation", "SUM"),
    choices("DeviceType", "GPU DLA"),
    choices("DimensionOperation", "SUM PROD MAX MIN SUB EQUAL LESS FLOOR_DIV CEIL_DIV"),
    choices("DimensionType", "SPATIAL CHANNEL INDEX SEQUENCE"),
    choices("ElementWiseOperation", "SUM PROD MAX MIN SUB DIV POW FLOOR_DIV AND OR XOR EQUAL GREATER LESS"),
    choices(
        "EngineCapability",
        "STANDARD SAFETY DLA_STANDALONE DEFAULT=STANDARD SAFE_GPU=SAFETY SAFE_DLA=DLA_STANDALONE",
    ),
    choices("EngineStat", "TOTAL_WEIGHTS_SIZE STRIPPED_WEIGHTS_SIZE"),
    choices(
        "ErrorCode|nvonnxparser::ErrorCode",
        "SUCCESS INTERNAL_ERROR MEM_ALLOC_FAILED MODEL_DESERIALIZE_FAILED INVALID_VALUE INVALID_GRAPH INVALID_NODE \
         UNSUPPORTED_GRAPH UNSUPPORTED_NODE UNSUPPORTED_NODE_ATTR UNSUPPORTED_NODE_INPUT UNSUPPORTED_NODE_DATATYPE \
         UNSUPPORTED_NODE_DYNAMIC UNSUPPORTED_NODE_SHAPE REFIT_FAILED",
    ),
    choices(
        "ErrorCodeTRT|ErrorCode",
        "SUCCESS UNSPECIFIED_ERROR INTERNAL_ERROR INVALID_ARGUMENT INVALID_CONFIG FAILED_ALLOCATION \
         FAILED_INITIALIZATION FAILED_EXECUTION FAILED_COMPUTATION INVALID_STATE UNSUPPORTED_STATE",
    ),
    choices("ExecutionContextAllocationStrategy", "STATIC ON_PROFILE_CHANGE USER_MANAGED"),
    choices("FillOperation", "LINSPACE RANDOM_UNIFORM RANDOM_NORMAL"),
    choices("GatherMode", "DEFAULT ELEMENT ND"),
    choices("HardwareCompatibilityLevel", "NONE AMPERE_PLUS SAME_COMPUTE_CAPABILITY"),
    choices("InterpolationMode", "NEAREST LINEAR CUBIC"),
    choices("KVCacheMode", "LINEAR"),
    choices("LayerInformationFormat", "ONELINE JSON"),
    choices(
        "LayerType",
        "CONVOLUTION CAST ACTIVATION POOLING LRN SCALE SOFTMAX DECONVOLUTION CONCATENATION ELEMENTWISE PLUGIN UNARY \
         PADDING SHUFFLE REDUCE TOPK GATHER MATRIX_MULTIPLY RAGGED_SOFTMAX CONSTANT IDENTITY PLUGIN_V2 SLICE SHAPE \
         PARAMETRIC_RELU RESIZE TRIP_LIMIT RECURRENCE ITERATOR LOOP_OUTPUT SELECT FILL QUANTIZE DEQUANTIZE CONDITION \
         CONDITIONAL_INPUT CONDITIONAL_OUTPUT SCATTER EINSUM ASSERTION ONE_HOT NON_ZERO GRID_SAMPLE NMS \
         REVERSE_SEQUENCE NORMALIZATION PLUGIN_V3 SQUEEZE UNSQUEEZE CUMULATIVE DYNAMIC_QUANTIZE ATTENTION_INPUT \
         ATTENTION_OUTPUT ROTARY_EMBEDDING KV_CACHE_UPDATE MOE DIST_COLLECTIVE FULLY_CONNECTED ONNX RNN_V2 \
         KVCACHE_UPDATE=KV_CACHE_UPDATE",
    ),
    choices("LoopOutput", "LAST_VALUE CONCATENATE REVERSE"),
    choices("MatrixOperation", "NONE TRANSPOSE VECTOR"),
    choices(
        "MemoryPoolType",
        "WORKSPACE DLA_MANAGED_SRAM DLA_LOCAL_DRAM DLA_GLOBAL_DRAM TACTIC_DRAM TACTIC_SHARED_MEMORY",
    ),
    choices("MoEActType", "NONE SILU"),
    choices(
        "NetworkDefinitionCreationFlag",
        "EXPLICIT_BATCH STRONGLY_TYPED PREFER_JIT_PYTHON_PLUGINS PREFER_AOT_PYTHON_PLUGINS EXPLICIT_PRECISION",
    ),
    choices(
        "OnnxParserFlag|nvonnxparser::OnnxParserFlag",
        "NATIVE_INSTANCENORM ENABLE_UINT8_AND_ASYMMETRIC_QUANTIZATION_DLA REPORT_CAPABILITY_DLA \
         ENABLE_PLUGIN_OVERRIDE ADJUST_FOR_DLA",
    ),
    choices("OptProfileSelector", "MIN OPT MAX"),
    choices(
        "PaddingMode",
        "EXPLICIT_ROUND_DOWN EXPLICIT_ROUND_UP SAME_UPPER SAME_LOWER CAFFE_ROUND_DOWN CAFFE_ROUND_UP",
    ),
    choices("PluginCapabilityType", "CORE BUILD RUNTIME"),
    choices("PluginCreatorVersion", "V1 V1_PYTHON=64"),
    choices("PluginFieldType", "FLOAT16 FLOAT32 FLOAT64 INT8 INT16 INT32 CHAR DIMS UNKNOWN BF16 INT64 FP8 INT4 FP4"),
    choices("PluginVersion", "V2 V2_EXT V2_IOEXT V2_DYNAMICEXT V2_DYNAMICEXT_PYTHON=67"),
    choices("PoolingType", "MAX AVERAGE MAX_AVERAGE_BLEND"),
    choices(
        "PreviewFeature",
        "PROFILE_SHARING_0806 ALIASED_PLUGIN_IO_10_03 RUNTIME_ACTIVATION_RESIZE_10_10 MULTIDEVICE_RUNTIME_10_16 \
         FASTER_DYNAMIC_SHAPES_0805 DISABLE_EXTERNAL_TACTIC_SOURCES_FOR_CORE_0805",
    ),
    choices("ProfilingVerbosity", "LAYER_NAMES_ONLY NONE DETAILED DEFAULT=LAYER_NAMES_ONLY VERBOSE=DETAILED"),
    choices("QuickPluginCreationRequest|-", "UNKNOWN PREFER_JIT PREFER_AOT STRICT_JIT STRICT_AOT"),
    choices("QuantizationFlag", "CALIBRATE_BEFORE_FUSION"),
    choices("RNNDirection", "UNIDIRECTION BIDIRECTION"),
    choices("RNNGateType", "INPUT OUTPUT FORGET UPDATE RESET CELL HIDDEN"),
    choices("RNNInputMode", "LINEAR SKIP"),
    choices("RNNOperation", "RELU TANH LSTM GRU"),
    choices("ReduceOperation", "SUM PROD MAX MIN AVG NONE"),
    choices("ResizeCoordinateTransformation", "ALIGN_CORNERS ASYMMETRIC HALF_PIXEL"),
    choices("ResizeRoundMode", "HALF_UP HALF_DOWN FLOOR CEIL"),
    choices("ResizeSelector", "FORMULA UPPER"),
    choices("RuntimePlatform", "SAME_AS_BUILD WINDOWS_AMD64"),
    choices("SampleMode", "STRICT_BOUNDS WRAP CLAMP FILL REFLECT DEFAULT=STRICT_BOUNDS"),
    choices("ScaleMode", "UNIFORM CHANNEL ELEMENTWISE"),
    choices("ScatterMode", "ELEMENT ND"),
    choices("SeekPosition", "SET CUR END"),
    choices("SerializationFlag", "EXCLUDE_WEIGHTS EXCLUDE_LEAN_RUNTIME INCLUDE_REFIT"),
    choices("TacticSource", "CUBLAS CUBLAS_LT CUDNN EDGE_MASK_CONVOLUTIONS JIT_CONVOLUTIONS"),
    choices("TempfileControlFlag", "ALLOW_IN_MEMORY_FILES ALLOW_TEMPORARY_FILES"),
    choices(
        "TensorFormat",
        "LINEAR CHW2 HWC8 CHW4 CHW16 CHW32 DHWC8 CDHW32 HWC DLA_LINEAR DLA_HWC4 HWC16 DHWC NCHW=LINEAR NC2HW2=CHW2 \
         NHWC8=HWC8",
    ),
    choices("TensorIOMode", "NONE INPUT OUTPUT"),
    choices("TensorLocation", "DEVICE HOST"),
    choices("TensorRTPhase", "BUILD RUNTIME"),
    choices("TilingOptimizationLevel", "NONE FAST MODERATE FULL"),
    choices("TopKOperation", "MAX MIN"),
    choices("TripLimit", "COUNT WHILE"),
    choices(
        "UnaryOperation",
        "EXP LOG SQRT RECIP ABS NEG SIN COS TAN SINH COSH ASIN ACOS ATAN ASINH ACOSH ATANH CEIL FLOOR ERF NOT SIGN \
         ROUND ISINF ISNAN",
    ),
    choices("WeightsRole", "KERNEL BIAS SHIFT SCALE CONSTANT ANY"),
];
