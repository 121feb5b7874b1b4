"""What the three Slicer panels share. This package is not part of the public interface."""
