"""Tiny models that combine operators as the big families do. Only real Paddle imports this file."""

import paddle
import paddle.nn.functional as F
from paddle import nn
from paddle.vision import ops

WIDTH = 8
CLASSES = 3
VOCABULARY = 30
NMS = {
    "score_threshold": 0.1,
    "nms_top_k": 20,
    "keep_top_k": 6,
    "nms_threshold": 0.4,
    "normalized": False,
    "nms_eta": 1.0,
    "background_label": -1,
}


def block(channels, activation, stride=2, groups=1):
    convolution = nn.Conv2D(channels, WIDTH, 3, stride, 1, groups=groups, bias_attr=False)
    return nn.Sequential(convolution, nn.BatchNorm2D(WIDTH), activation())


def rows(maps, length):
    """[batch, n * length, h, w] as [batch, h * w * n, length]."""
    return maps.transpose([0, 2, 3, 1]).reshape([0, -1, length])


def multiclass_nms(boxes, scores, counts=None):
    """The operator has no public function."""
    if paddle.framework.in_pir_mode():
        found, _, numbers = paddle._C_ops.multiclass_nms3(boxes, scores, counts, *NMS.values())
        return found, numbers
    helper = paddle.base.layer_helper.LayerHelper("multiclass_nms3")
    found, index, numbers = (
        helper.create_variable_for_type_inference(dtype) for dtype in ("float32", "int32", "int32")
    )
    helper.append_op(
        type="multiclass_nms3",
        inputs={"BBoxes": boxes, "Scores": scores, "RoisNum": [] if counts is None else counts},
        outputs={"Out": found, "Index": index, "NmsRoisNum": numbers},
        attrs=NMS,
    )
    return found, numbers


class Pyramid(nn.Layer):
    """Feature maps at the strides 4 and 8."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(block(3, nn.Hardswish), block(WIDTH, nn.ReLU))
        self.down = block(WIDTH, nn.Swish, groups=WIDTH)
        self.gate = nn.Conv2D(WIDTH, WIDTH, 1)

    def forward(self, image):
        fine = self.stem(image)
        coarse = self.down(fine)
        coarse = coarse * F.hardsigmoid(self.gate(F.adaptive_avg_pool2d(coarse, 1)))
        return fine + F.interpolate(coarse, scale_factor=2.0), coarse


class OnImages(nn.Layer):
    inputs = ("image",)

    def __init__(self):
        super().__init__()
        self.pyramid = Pyramid()


class Yolo(OnImages):
    """As PP-YOLO: a deformable convolution, `yolo_box` and `matrix_nms`."""

    inputs = ("image", "im_shape")

    def __init__(self):
        super().__init__()
        self.shifts = nn.Conv2D(WIDTH, 27, 3, padding=1)
        self.deform = ops.DeformConv2D(WIDTH, WIDTH, 3, padding=1)
        self.head = nn.Conv2D(WIDTH, 2 * (5 + CLASSES), 1)

    def forward(self, image, im_shape):
        fine, coarse = self.pyramid(image)
        shifts, mask = paddle.split(self.shifts(coarse), [18, 9], 1)
        coarse = F.mish(self.deform(coarse, shifts, F.sigmoid(mask)))
        size = im_shape.astype("int32")
        a = ops.yolo_box(self.head(fine), size, [4, 6, 8, 5], CLASSES, 0.01, 4, scale_x_y=1.05)
        b = ops.yolo_box(self.head(coarse), size, [9, 14, 20, 16], CLASSES, 0.01, 8)
        scores = paddle.concat([a[1], b[1]], 1).transpose([0, 2, 1])
        boxes = paddle.concat([a[0], b[0]], 1)
        return ops.matrix_nms(boxes, scores, 0.05, 0.05, 30, 8, background_label=-1)[:2]


class AnchorFree(OnImages):
    """As PP-YOLOE and PicoDet: a grid made from the map's size, and distances as distributions."""

    def __init__(self):
        super().__init__()
        self.classes = nn.Conv2D(WIDTH, CLASSES, 1)
        self.sides = nn.Conv2D(WIDTH, 4 * 5, 1)

    def forward(self, image):
        maps = self.pyramid(image)[1]
        size = paddle.shape(maps)
        ys, xs = paddle.meshgrid(paddle.arange(size[2]), paddle.arange(size[3]))
        centres = paddle.stack([xs, ys], -1).astype("float32").reshape([-1, 2]) + 0.5
        distances = F.softmax(rows(self.sides(maps), 5)) @ paddle.linspace(0, 4, 5)
        near, far = paddle.split(distances.reshape([0, -1, 4]), 2, -1)
        boxes = paddle.concat([centres - near, centres + far], -1) * 8
        return multiclass_nms(boxes, F.sigmoid(self.classes(maps)).flatten(2))


class Ssd(OnImages):
    def __init__(self):
        super().__init__()
        self.classes = nn.Conv2D(WIDTH, 4 * CLASSES, 3, padding=1)
        self.deltas = nn.Conv2D(WIDTH, 4 * 4, 3, padding=1)

    def forward(self, image):
        maps = self.pyramid(image)[1]
        priors, spreads = ops.prior_box(maps, image, [6.0], [12.0], [2.0], flip=True)
        priors, spreads = priors.reshape([-1, 4]), spreads.reshape([-1, 4])
        boxes = ops.box_coder(priors, spreads, rows(self.deltas(maps), 4), "decode_center_size")
        scores = F.softmax(rows(self.classes(maps), CLASSES))
        return multiclass_nms(boxes * 100, scores.transpose([0, 2, 1]))


class Rcnn(OnImages):
    """As Mask R-CNN: a loop over the images that fills arrays, and regions of two levels."""

    inputs = ("image", "im_shape")

    def __init__(self):
        super().__init__()
        self.objects = nn.Conv2D(WIDTH, 2, 1)
        self.deltas = nn.Conv2D(WIDTH, 2 * 4, 1)
        self.classes = nn.Linear(WIDTH * 9, CLASSES)
        self.masks = nn.Conv2DTranspose(WIDTH, 1, 2, 2)

    def propose(self, maps, image, im_shape):
        anchors, spreads = ops.prior_box(maps, image, [6.0, 24.0])
        anchors = anchors * paddle.tile(im_shape[0].flip(0), [2])
        objects, deltas = F.sigmoid(self.objects(maps)), self.deltas(maps)
        regions, counts = [], []
        for i in range(paddle.shape(image)[0]):
            found, *_ = ops.generate_proposals(
                objects[i : i + 1],
                deltas[i : i + 1],
                im_shape[i : i + 1],
                anchors,
                spreads,
                post_nms_top_n=12,
                return_rois_num=True,
            )
            regions.append(found)
            counts.append(paddle.shape(found)[:1])
        return paddle.concat(regions), paddle.concat(counts).astype("int32")

    def forward(self, image, im_shape):
        fine, coarse = self.pyramid(image)
        regions, counts = self.propose(coarse, image, im_shape)
        levels, order, numbers = ops.distribute_fpn_proposals(regions, 2, 3, 3, 12, rois_num=counts)
        small = ops.roi_align(fine, levels[0], numbers[0], 3, 1 / 4)
        large = ops.roi_align(coarse, levels[1], numbers[1], 3, 1 / 8)
        pooled = paddle.gather(paddle.concat([small, large]), order.flatten())
        scores = F.softmax(self.classes(pooled.flatten(1)))
        boxes = paddle.tile(regions.unsqueeze(1), [1, CLASSES, 1])
        found, counts = multiclass_nms(boxes, scores, counts)
        masks = self.masks(ops.roi_align(fine, found[:, 2:], counts, 3, 1 / 4))
        return found, counts, F.sigmoid(masks)


class Detr(OnImages):
    """As RT-DETR: the best cells become queries, which sample the map around their boxes."""

    def __init__(self):
        super().__init__()
        self.encoder = nn.TransformerEncoderLayer(WIDTH, 2, 16, activation="gelu")
        self.classes = nn.Linear(WIDTH, CLASSES)
        self.boxes = nn.Linear(WIDTH, 4)
        self.shifts = nn.Linear(WIDTH, 3 * 2)

    def forward(self, image):
        maps = self.pyramid(image)[1]
        memory = self.encoder(rows(maps, WIDTH))
        best = paddle.topk(self.classes(memory).max(-1), 5)[1]
        images = paddle.arange(paddle.shape(image)[0]).astype("int64").unsqueeze(-1).tile([1, 5])
        queries = paddle.gather_nd(memory, paddle.stack([images, best], -1))
        boxes = F.sigmoid(self.boxes(queries))
        points = boxes[:, :, None, :2] + 0.2 * self.shifts(queries).reshape([0, 5, 3, 2])
        sampled = F.grid_sample(maps, 2 * points - 1, align_corners=False)
        logits = self.classes(queries + sampled.sum(-1).transpose([0, 2, 1]))
        scores, index = paddle.topk(F.sigmoid(logits).flatten(1), 4)
        return boxes, scores, index % CLASSES, index // CLASSES


class Segmenter(OnImages):
    """As PP-LiteSeg: pooling to a fixed grid, and resizing to sizes read at run time."""

    def __init__(self):
        super().__init__()
        self.head = nn.Conv2D(2 * WIDTH, CLASSES, 3, padding=2, dilation=2)

    def forward(self, image):
        fine, coarse = self.pyramid(image)
        context = F.adaptive_avg_pool2d(coarse, 3)
        context = F.interpolate(context, paddle.shape(fine)[2:], mode="bilinear")
        logits = self.head(paddle.concat([fine * F.sigmoid(fine.max(1, True)), context], 1))
        logits = F.interpolate(logits, paddle.shape(image)[2:], mode="bilinear", align_corners=True)
        return logits, paddle.argmax(logits, 1, dtype="int32")


class WindowClassifier(OnImages):
    """As Swin: attention within shifted windows."""

    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.attention = nn.MultiHeadAttention(WIDTH, 2)
        self.head = nn.Linear(WIDTH, CLASSES)

    def forward(self, image):
        cells = self.norm(self.pyramid(image)[0].transpose([0, 2, 3, 1]))
        size = paddle.shape(cells)
        cells = paddle.roll(cells, (-2, -2), (1, 2))
        windows = cells.reshape([-1, size[1] // 4, 4, size[2] // 4, 4, WIDTH])
        windows = windows.transpose([0, 1, 3, 2, 4, 5]).reshape([-1, 16, WIDTH])
        tokens = (windows + self.attention(windows)).reshape([size[0], -1, WIDTH])
        return F.softmax(self.head(tokens.mean(1)))


class Recogniser(OnImages):
    """As PaddleOCR's CRNN."""

    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(WIDTH, WIDTH, 2, direction="bidirect")
        self.head = nn.Linear(2 * WIDTH, VOCABULARY)

    def forward(self, image):
        columns = self.pyramid(image)[0].mean(2).transpose([0, 2, 1])
        return F.softmax(self.head(self.lstm(columns)[0]))


class Ernie(nn.Layer):
    inputs = ("input_ids", "token_type_ids")

    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(VOCABULARY, WIDTH, padding_idx=0)
        self.positions = nn.Embedding(16, WIDTH)
        self.types = nn.Embedding(2, WIDTH)
        self.norm = nn.LayerNorm(WIDTH, 1e-12)
        layer = nn.TransformerEncoderLayer(WIDTH, 2, 16, activation="gelu")
        self.encoder = nn.TransformerEncoder(layer, 2)
        self.pooler = nn.Linear(WIDTH, WIDTH)

    def forward(self, input_ids, token_type_ids):
        ones = paddle.ones_like(input_ids)
        positions = self.positions(paddle.cumsum(ones, 1) - ones)
        tokens = self.norm(self.words(input_ids) + positions + self.types(token_type_ids))
        mask = paddle.unsqueeze((input_ids == 0).astype("float32") * -1e4, [1, 2])
        tokens = self.encoder(tokens, mask)
        return tokens, paddle.tanh(self.pooler(tokens[:, 0]))


MODELS = [Yolo, AnchorFree, Ssd, Rcnn, Detr, Segmenter, WindowClassifier, Recogniser, Ernie]
