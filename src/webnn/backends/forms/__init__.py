"""Other ways to write operators, for the tables of back ends that lack them or some of their options."""

# ruff: noqa: F403
from webnn.backends.forms.arithmetic import *
from webnn.backends.forms.attention import *
from webnn.backends.forms.loops import *
from webnn.backends.forms.movement import *
from webnn.backends.forms.quantization import *
from webnn.backends.forms.reductions import *
from webnn.backends.forms.windows import *
