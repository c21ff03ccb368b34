"""Saves ViT-Tiny with seeded weights. Usage: vit_tiny_program.py PREFIX"""

import sys
from pathlib import Path

import paddle

sys.path.append(str(Path(__file__).parents[3] / "bench"))

from models.in_paddle import vit_tiny

paddle.seed(0)
image = paddle.static.InputSpec([None, 3, 224, 224], "float32", "image")
paddle.jit.save(vit_tiny().eval(), sys.argv[1], [image])
