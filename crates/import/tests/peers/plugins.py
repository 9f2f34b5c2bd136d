"""Cases for the operators of Model Optimizer, OpenMMLab and TensorRT's plugins. Usage: plugins.py [FOLDER]

None of them runs without a GPU, so the peer is a graph of standard operators, or NumPy.
"""

import ml_dtypes
import numpy as np
from writing import case, main


def rounded(x, dtype, most):
    return np.clip(x, -most, most).astype(dtype).astype(np.float32)


def block_formats(x, exponents, codes):
    def nvfp4(overall):
        blocks = x.reshape(2, -1, 16)
        unit = rounded(abs(blocks).max(-1, keepdims=True) / 6 / overall, ml_dtypes.float8_e4m3fn, 448) * overall
        return (rounded(blocks / np.where(unit > 0, unit, 1), ml_dtypes.float4_e2m1fn, 6) * unit).reshape(x.shape)

    blocks = x.reshape(2, -1, 32)
    unit = 2 ** np.ceil(np.log2(abs(blocks).max(-1, keepdims=True) / 448))
    mxfp8 = (rounded(blocks / unit, ml_dtypes.float8_e4m3fn, 448) * unit).reshape(x.shape)
    powers = np.repeat(2.0 ** (exponents.astype(np.float32) - 127), 32, 1)
    stored = (codes.astype(np.float32) * powers).astype(np.float16)
    return [
        nvfp4(np.float32(0.001)),
        nvfp4(abs(x).max() / 6 / 448),
        mxfp8,
        stored,
        rounded(x / powers, codes.dtype, 448),
    ]


case(
    "block_formats",
    """(float[2,n] x, uint8[2,2] e, float8e4m3fn[2,64] codes) => (a, b, c, d, f) <float all = {0.001}> {
    q, qs = trt.TRT_FP4DynamicQuantize<axis=-1, block_size=16, scale_type=17>(x, all) s = DequantizeLinear(qs, all)
    a = DequantizeLinear<axis=-1, block_size=16>(q, s) b = trt.TRT_FP4QDQ<block_size=16>(x)
    m, ms = trt.TRT_MXFP8DynamicQuantize<axis=-1, block_size=32, output_dtype=17>(x)
    c = trt.TRT_MXFP8DequantizeLinear<axis=-1, block_size=32, output_dtype=1>(m, ms)
    d = trt.TRT_MXFP8DequantizeLinear<axis=-1, block_size=32, output_dtype=10>(codes, e)
    r = trt.TRT_MXFP8QuantizeLinear<axis=-1, block_size=32, output_dtype=17>(x, e) f = Cast<to=1>(r) }""",
    dict(n=64, x=lambda values: values * (np.arange(64) >= 16), e=[[120, 127], [130, 125]]),
    peer=block_formats,
)
case(
    "four_bit_integers",
    """(float[8,3] x, float[2,3] s) => (a, b) {
    q = trt.TRT_INT4QuantizeLinear(x, s) a = trt.TRT_INT4DequantizeLinear(q, s)
    b = trt.DequantizeLinear<axis=0, block_size=4>(q, s) }""",
    weights=dict(s=lambda values: 0.1 + abs(values) / 5),
    like="""q = QuantizeLinear<axis=0, block_size=4, output_dtype=22>(x, s)
    a = DequantizeLinear<axis=0, block_size=4>(q, s) b = Identity(a)""",
)
case(
    "openmmlab_layers",
    """(float[1,4,3,4] x, float[1,16,2,5] offsets, float[1,8,2,5] mask, float[4,2,2,2] w, float[4] bias,
    float[1,2,3,2] grid, float[2,3,4] q, int64[2,2] picks) => (a, b, c, d, e, f, g) <float[4] up = {1, 1, 2, 2}> {
    a = mmdeploy.MMCVDeformConv2d<stride=[1,1], padding=[0,0,1,1], dilation=[1,1], groups=2, deform_groups=2>(x,
        offsets, w)
    b = mmcv.MMCVModulatedDeformConv2d<stride=[1,1], padding=[0,1], dilation=1, groups=2, deform_groups=2>(x, offsets,
        mask, w, bias)
    c = mmdeploy.grid_sampler<interpolation_mode=1, padding_mode=2, align_corners=1>(x, grid)
    d = mmdeploy.TRTInstanceNormalization<epsilon=0.1>(x, bias, bias)
    e = mmdeploy.TRTBicubicInterpolate<scale_factor=[2.0,2.0], align_corners=0>(x)
    f, shares = mmdeploy.ScaledDotProductAttentionTRT(q, q, q) g = mmdeploy.GatherTopk(q, picks) }""",
    dict(picks=[[2, 0], [1, 1]]),
    like="""a = DeformConv<pads=[0,1,0,1], group=2, offset_group=2>(x, w, offsets)
    b = DeformConv<pads=[0,1,0,1], group=2, offset_group=2>(x, w, offsets, bias, mask)
    c = GridSample<mode="nearest", padding_mode="reflection", align_corners=1>(x, grid)
    d = InstanceNormalization<epsilon=0.1>(x, bias, bias) e = Resize<mode="cubic">(x, , up)
    f = com.microsoft.MultiHeadAttention<num_heads=1>(q, q, q) p = Unsqueeze(picks, two)
    g = GatherND<batch_dims=1>(q, p)""",
)
case(
    "openmmlab_detections",
    """(float[1,4,1,4] boxes, float[1,4,2] scores, float[2,4] anchors, float[2] rows, float[1] columns)
    => (found, labels, places, priors) {
    found, labels, places = mmdeploy.TRTBatchedNMS<num_classes=2, background_label_id=-1, iou_threshold=0.5,
        score_threshold=0.3, topk=-1, keep_topk=4, is_normalized=0, clip_boxes=0, return_index=1>(boxes, scores)
    priors = mmdeploy.GridPriorsTRT<stride_h=8, stride_w=4>(anchors, rows, columns) }""",
    # The first two boxes overlap by a half, and by more if their last pixels counted.
    dict(
        boxes=[[[[0, 0, 2, 2]], [[0, 0, 2, 1]], [[0, 0, 2, 1.9]], [[5, 5, 6, 6]]]],
        scores=[[[0.9, 0], [0.6, 0], [0.8, 0.7], [0.1, 0.2]]],
    ),
    peer=lambda boxes, scores, anchors, rows, columns: [
        np.float32([[[0, 0, 2, 2, 0.9], [0, 0, 2, 1.9, 0.7], [0, 0, 2, 1, 0.6], [0] * 5]]),
        np.int32([[0, 1, 0, -1]]),
        np.int32([[0, 2, 1, -1]]),
        np.concatenate([anchors, anchors + np.float32([0, 8, 0, 8])]),
    ],
)


def pooled(plane, centre, extent, samples=(2, 2), angle=0.0, offset=0.5, combine=np.mean):
    """Two by two bins of a region of `[channels, height, width]`, whose samples must lie near the plane."""
    down, across = (
        ((np.arange(2 * n) + offset) / (2 * n) - 0.5) * size for n, size in zip(samples, extent, strict=True)
    )
    points = (across + 1j * down[:, None]) * np.exp(-1j * angle) + centre[1] + 1j * centre[0]

    def tent(at, size):
        return np.maximum(0, 1 - abs(np.clip(at, 0, size - 1)[..., None] - np.arange(size)))

    values = np.einsum("cyx,ijy,ijx->cij", plane, tent(points.imag, plane.shape[1]), tent(points.real, plane.shape[2]))
    return combine(values.reshape(-1, 2, samples[0], 2, samples[1]), (2, 4))


def openmmlab_regions(fine, coarse, corners, rotated):
    results = []
    for (image, *edges), (_, x, y, width, height, angle) in zip(corners, rotated, strict=True):
        first, last = np.array(edges).reshape(2, 2)[:, ::-1]
        middle, size = (first + last) / 2, last - first
        planes = {2: fine[int(image)], 4: coarse[int(image)]}
        stride = 4 if size.prod() >= 64 else 2
        turned = np.array([y, x]), np.array([height, width])
        turned_stride = 4 if width * height >= 64 else 2
        results.append(
            [
                pooled(planes[2], middle / 2 - 0.5, size / 2, np.ceil(size / 4).astype(int)),
                pooled(planes[2], middle / 2, size / 2, combine=np.max),
                pooled(planes[stride], middle / stride - 0.5, ((size + 1) * 0.9 - 1) / stride),
                pooled(planes[2], turned[0] / 2 - 0.5, turned[1] / 2, angle=-angle),
                pooled(planes[turned_stride], turned[0] / turned_stride, turned[1] / turned_stride, angle=angle),
            ]
        )
    return list(np.float32(results).swapaxes(0, 1))


BINS = "output_height=2, output_width=2"
LEVELS = f"{BINS}, sampling_ratio=2, finest_scale=4, featmap_strides=[2.0, 4.0]"
case(
    "openmmlab_regions",
    f"""(float[2,2,8,9] fine, float[2,2,4,5] coarse, float[n,5] corners, float[n,6] rotated) => (a, b, c, d, e) {{
    a = mmcv.MMCVRoiAlign<{BINS}, spatial_scale=0.5, sampling_ratio=0, mode="avg", aligned=1>(fine, corners)
    b = mmcv.MMCVRoiAlign<{BINS}, spatial_scale=0.5, sampling_ratio=2, mode="max", aligned=0>(fine, corners)
    c = mmdeploy.MMCVMultiLevelRoiAlign<{LEVELS}, pool_mode=1, roi_scale_factor=0.9, aligned=1>(corners, fine, coarse)
    d = mmdeploy.MMCVRoIAlignRotated<{BINS}, spatial_scale=0.5, sampling_ratio=2, aligned=1, clockwise=1>(fine, rotated)
    e = mmdeploy.MMCVMultiLevelRotatedRoiAlign<{LEVELS}, roi_scale_factor=-1.0, aligned=0, clockwise=0>(rotated, fine,
        coarse) }}""",
    dict(n=2, corners=[[1, 1, 2, 6, 5.5], [0, 0, 1, 17, 15]], rotated=[[1, 6, 5, 4, 3, 0.4], [0, 9, 8, 10, 8, -1]]),
    peer=openmmlab_regions,
)


def pyramids(boxes, *levels):
    results = []
    for first, last in boxes[0].reshape(-1, 2, 2):
        middle, size = (first + last) / 2, last - first
        level = int(np.clip(np.ceil(np.log2(size.prod() ** 0.5 / 112)), 0, 3))
        plane = levels[level][0]
        scale = np.array(plane.shape[1:]) / 1024
        results.append(
            [
                pooled(plane, middle[::-1] * scale - 0.5, size[::-1] * scale),
                pooled(plane, middle * scale, size * scale, (1, 1), offset=0),
                pooled(plane, middle / 2 ** (level + 2), size / 2 ** (level + 2), (1, 1)),
                pooled(levels[0][0], middle / 1024 * [5, 6], size / 1024 * [10, 12], (1, 1)),
            ]
        )
    return list(np.float32(results).swapaxes(0, 1)[:, None])


case(
    "pyramid_regions",
    """(float[1,3,4] boxes, float[1,2,6,7] p2, float[1,2,5,4] p3, float[1,2,3,3] p4, float[1,2,2,3] p5) => (a, b, c, d)
    <float side = {1024}> {
    a = TRT.PyramidROIAlign_TRT<pooled_size=2, sampling_ratio=2>(boxes, p2, p3, p4, p5) shares = Div(boxes, side)
    b = TRT.PyramidROIAlign_TRT<pooled_size=2, sampling_ratio=1, roi_coords_absolute=0, roi_coords_swap=1,
        roi_coords_transform=0, image_size=[1024,1024], fpn_scale=224>(shares, p2, p3, p4, p5)
    c = TRT.MultilevelCropAndResize_TRT<pooled_size=2, image_size=[3,1024,1024]>(boxes, p2, p3, p4, p5)
    d = TRT.CropAndResizeDynamic<crop_height=2, crop_width=2>(p2, shares) }""",
    dict(boxes=[[[2, 5, 20, 18], [300, 400, 500, 560], [1, 10, 900, 970]]]),
    peer=pyramids,
)


def disentangled(contents, by_query, by_key):
    """DeBERTa V2's buckets, for a span of 4."""
    behind = np.arange(9)[:, None] - np.arange(9)
    far = np.ceil(np.log(np.maximum(abs(behind), 1) / 2) / np.log(7 / 2)) + 2
    columns = np.clip(np.where(abs(behind) <= 2, behind, far * np.sign(behind)) + 4, 0, 7).astype(int)[None]
    from_keys = np.take_along_axis(by_key, columns.swapaxes(1, 2), 2).swapaxes(1, 2)
    return [(contents + np.take_along_axis(by_query, columns, 2) + from_keys) * 0.25]


case(
    "disentangled_attention",
    """(float[1,9,9] c, float[1,9,8] q, float[1,9,8] k) => (y) {
    y = TRT.DisentangledAttention_TRT<span=4, factor=0.25>(c, q, k) }""",
    peer=disentangled,
)


def pillars(points, lengths):
    """Cells of 1 by 2 on a grid of 3 columns and 2 rows, with two points in each at most."""
    features = np.zeros((1, 4, 2, 10), np.float32)
    coordinates = np.zeros((1, 4, 4), np.int32)
    image = np.zeros((1, 20, 2, 3), np.float32)
    cells = {}
    for point in points[0, : lengths[0]]:
        if (point[:3] >= [0, -2, -1]).all() and (point[:3] < [3, 2, 1]).all():
            cells.setdefault((int(point[1] + 2) // 2, int(point[0])), []).append(point)
    for pillar, (row, column) in enumerate(sorted(cells)):
        own = np.array(cells[row, column][:2])
        centre = [column + 0.5, 2 * row - 1, 0]
        features[0, pillar, : len(own)] = np.hstack([own, own[:, :3] - own[:, :3].mean(0), own[:, :3] - centre])
        coordinates[0, pillar, 2:] = row, column
        image[0, :, row, column] = features[0, pillar].ravel()
    return [features, coordinates, np.int32([len(cells)]), image]


CLOUD = [[2.5, 1, 0], [0.2, -1, 0.5], [2.1, 0.3, -0.4], [9, 0, 0], [2.9, 1.9, 0.1], [1.5, -0.5, 0.2], [0.5, 1, 0]]
RANGE = "point_cloud_range=[0.0, -2.0, -1.0, 3.0, 2.0, 1.0]"
case(
    "point_pillars",
    f"""(float[1,n,4] points, int32[1] lengths) => (features, places, count, image) <int64[3] flat = {{1, 4, 20}}> {{
    features, places, count = TRT.VoxelGeneratorPlugin<{RANGE}, voxel_size=[1.0, 2.0, 2.0], max_voxels=4,
        max_num_points_per_voxel=2, voxel_feature_num=10>(points, lengths)
    rows = Reshape(features, flat) image = TRT.PillarScatterPlugin<dense_shape=[2,3]>(rows, places, count) }}""",
    dict(n=7, points=[[[*point, number] for number, point in enumerate(CLOUD)]], lengths=[6]),
    peer=pillars,
)

ANCHORS = [[4.0, 1.5, 1.6, 0.0], [4.0, 1.5, 1.6, 1.57], [0.8, 0.6, 1.7, 0.0], [0.8, 0.6, 1.7, 1.57]]


def boxes_in_space(logits, offsets, directions):
    found = []
    for row, column, kind in np.ndindex(2, 3, 4):
        scores = 1 / (1 + np.exp(-logits[0, row, column].reshape(4, 2)[kind]))
        offset = offsets[0, row, column].reshape(4, 7)[kind]
        *size, turn = ANCHORS[kind]
        ground = offset[:2] * np.hypot(*size[:2]) + [1.5 * column, 4 * row - 2]
        up = offset[2] * size[2] + size[2] / 2 + [-1.8, -0.6][kind // 2]
        yaw = (offset[6] + turn - 0.8) % np.pi + 0.8 + np.pi * directions[0, row, column].reshape(4, 2)[kind].argmax()
        if scores.max() >= 0.7:
            found.append([*ground, up, *np.exp(offset[3:6]) * size, yaw, scores.argmax(), scores.max()])
    return [np.float32([found + [[0] * 9] * (24 - len(found))]), np.int32([len(found)])]


case(
    "boxes_in_space",
    f"""(float[1,2,3,8] logits, float[1,2,3,28] offsets, float[1,2,3,8] directions) => (boxes, count) {{
    boxes, count = TRT.DecodeBbox3DPlugin<{RANGE}, anchors={np.ravel(ANCHORS).tolist()}, dir_offset=0.8,
        anchor_bottom_height=[-1.8, -0.6], dir_limit_offset=0.0, num_dir_bins=2, score_thresh=0.7>(logits, offsets,
        directions) }}""",
    peer=boxes_in_space,
)

if __name__ == "__main__":
    main()
