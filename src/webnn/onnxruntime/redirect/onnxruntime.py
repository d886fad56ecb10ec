"""What `import onnxruntime` finds once `webnn.onnxruntime.install()` has put this folder on the path."""

import sys

import webnn.onnxruntime

sys.modules[__name__] = webnn.onnxruntime
