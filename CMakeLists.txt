# The policies of Slicer 5.10, the oldest release supported.
cmake_minimum_required(VERSION 3.20.6...3.22.6)

project(MedKernels)

# A placeholder, as is scm_url in MedKernels.json: set both before submitting to the Extensions Index.
set(EXTENSION_HOMEPAGE "https://example.invalid/MedKernels")
set(EXTENSION_ICONURL "${EXTENSION_HOMEPAGE}/raw/main/MedKernels.png")
string(JOIN " " EXTENSION_SCREENSHOTURLS
  "${EXTENSION_HOMEPAGE}/raw/main/docs/images/UncertaintyNC.png"
  "${EXTENSION_HOMEPAGE}/raw/main/docs/images/NonRigidMIReg.png"
  "${EXTENSION_HOMEPAGE}/raw/main/docs/images/FetoMosaic.png"
  )
set(EXTENSION_CONTRIBUTORS "The MedKernels developers")
string(CONCAT EXTENSION_DESCRIPTION
  "Filtering of uncertain data, non-rigid registration and fetoscopic video mosaicing, "
  "on an NVIDIA GPU or on the CPU. Research software, not a medical device."
  )
set(EXTENSION_DEPENDS "NA")
set(EXTENSION_LICENSE_FILE "${PROJECT_SOURCE_DIR}/LICENSE")
set(EXTENSION_README_FILE "${PROJECT_SOURCE_DIR}/README.md")

find_package(Slicer REQUIRED)
include(${Slicer_USE_FILE})

# The files under the current source folder that match, as Slicer's macros want them: relative to that folder.
function(medkernels_glob result)
  file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" ${ARGN})
  set(${result} ${files} PARENT_SCOPE)
endfunction()

# Builds, installs and tests the scripted module in the current source folder.
function(medkernels_add_module name)
  medkernels_glob(library "${name}Lib/*.py")
  medkernels_glob(resources "Resources/*.png" "Resources/*.ui")
  slicerMacroBuildScriptedModule(
    NAME ${name}
    SCRIPTS ${name}.py ${library}
    RESOURCES ${resources}
    WITH_GENERIC_TESTS
    )
  if(BUILD_TESTING)
    slicer_add_python_unittest(SCRIPT ${name}.py)
    # An exception in a Qt slot is only printed, and leaves the exit code at zero.
    set_property(TEST py_${name} PROPERTY FAIL_REGULAR_EXPRESSION "Traceback")
    # Numba would cache beside the sources, and that whole folder is installed.
    set_property(TEST py_${name} PROPERTY ENVIRONMENT "NUMBA_CACHE_DIR=${CMAKE_BINARY_DIR}/NumbaCache")
  endif()
endfunction()

# The engines go beside the modules, which is on Slicer's Python path. Kernels are compiled on the user's machine.
medkernels_glob(package_scripts "medkernels/*.py")
medkernels_glob(package_resources "medkernels/*.cu" "medkernels/*.cuh" "medkernels/*.json" "medkernels/*.ui")
slicerMacroBuildScriptedModule(NAME MedKernelsPackage SCRIPTS ${package_scripts} RESOURCES ${package_resources})

add_subdirectory(UncertaintyNC)
add_subdirectory(NonRigidMIReg)
add_subdirectory(FetoMosaic)

include(${Slicer_EXTENSION_GENERATE_CONFIG})
include(${Slicer_EXTENSION_CPACK})
