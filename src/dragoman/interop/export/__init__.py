"""Exporting to CTranslate2 and ONNX, and running what is exported."""
