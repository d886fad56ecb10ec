"""Every operator, one module a family. Calling one adds a node to the active builder."""

# ruff: noqa: F403
from webnn.ir.scalars import cast_number as cast_number
from webnn.ops.activations import *
from webnn.ops.arrangement import *
from webnn.ops.axiswise import *
from webnn.ops.block_formats import BLOCK_FORMATS as BLOCK_FORMATS
from webnn.ops.blocks import *
from webnn.ops.control import *
from webnn.ops.convolutions import *
from webnn.ops.elementwise import *
from webnn.ops.indexing import *
from webnn.ops.interpolation import *
from webnn.ops.linear_algebra import *
from webnn.ops.logic import *
from webnn.ops.movement import *
from webnn.ops.normalization import *
from webnn.ops.packed import *
from webnn.ops.pooling import *
from webnn.ops.quantization import *
from webnn.ops.recurrence import *
from webnn.ops.recurrent import *
from webnn.ops.reduction import *
from webnn.ops.resampling import *
from webnn.ops.resize_coordinates import ResizeCoordinates as ResizeCoordinates
from webnn.ops.sizes import *
from webnn.ops.statistics import *
from webnn.ops.suppression import *
from webnn.ops.transformer import *
from webnn.ops.windows import *
