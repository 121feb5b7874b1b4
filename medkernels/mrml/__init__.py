"""MRML nodes to and from the engines' arrays and transforms. Needs `slicer` and `vtk`, never Qt.

This package serves the three Slicer modules and is not part of the public interface.
"""
