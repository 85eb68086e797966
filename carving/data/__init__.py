"""From a user's images and labels to a data folder of LMDB and HDF5 stores."""
