"""timm's pretrained ResNets as Caffe nets."""
