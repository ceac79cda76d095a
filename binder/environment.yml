# rdma-core and the tools that compile pyverbs against it; postBuild does the rest.
name: rdmalab
channels:
  - conda-forge
dependencies:
  - python=3.11
  - pip
  - rdma-core=59
  - c-compiler
  - cmake<4
  - cython=3.0
  - ninja
  - pkg-config
  - scikit-build-core
  - setuptools-scm
