"""Normalized convolution: filtering and differentiating images whose voxels are uncertain or missing."""

from medkernels.convolution.convolver import Convolver, normalized_convolution
from medkernels.convolution.parameters import ConvolutionParameters
from medkernels.convolution.result import OUTPUTS, ConvolutionResult

__all__ = ["OUTPUTS", "ConvolutionParameters", "ConvolutionResult", "Convolver", "normalized_convolution"]
