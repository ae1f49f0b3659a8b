"""Exports a policy as ONNX or with `torch.export`."""

from lit_rl.analysis.export.writing import Export, export

__all__ = ["Export", "export"]
