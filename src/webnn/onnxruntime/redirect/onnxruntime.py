"""What `import onnxruntime` finds once `webnn.onnxruntime.install()` has put this folder on the path."""

from webnn.onnxruntime.switch import take_the_name

take_the_name()
