"""Bindings of ONNX operators, a module for each family. The registry finds them all."""
