"""Every operator, one module a family. Calling one adds a node to the active builder."""

# ruff: noqa: F403
from webnn.ops.control import *
from webnn.ops.elementwise import *
from webnn.ops.indexing import *
from webnn.ops.linear_algebra import *
from webnn.ops.movement import *
from webnn.ops.reduction import *
from webnn.ops.sizes import *
from webnn.ops.windows import *
