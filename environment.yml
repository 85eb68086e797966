# The libraries that conda-forge's CPU build of Caffe 1.0 links against. `make setup` puts them in .caffe/.
#
# Caffe itself cannot be listed as a dependency: its package leaves OpenCV unpinned although it needs 4.3,
# and pins a scikit-image that no longer solves. tools/install_caffe.sh adds this file, unsolved, at the end:
# caffe-package: https://conda.anaconda.org/conda-forge/linux-64/caffe-1.0-py38h651ffd7_210.tar.bz2
name: deep-carving-caffe
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.8
  - boost=1.72
  - gflags=2.2
  - glog=0.4
  - h5py
  - hdf5=1.10.6
  - leveldb<1.23
  - libblas=*=*openblas
  - libopencv=4.3
  - libprotobuf=3.12
  - lmdb
  - protobuf=3.12
  - scikit-image
  - scipy
  - six
  - snappy=1.1
